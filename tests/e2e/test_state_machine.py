"""Any order of turns, switches, failures, compactions and restarts, through a real relay."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.kit import Account, Client, Status, patch, say, summary

WAYS = ("ws", "http")
THREADS = st.sampled_from(WAYS)
REJECTS = (None, "others", "compaction")
FACT = re.compile(r"fact_\d+")


@dataclass
class Thread:
    user: Client
    facts: set = field(default_factory=set)
    """Its requests and files so far, each with a name that no other thread has."""
    last: Account | None = None
    kept: list = field(default_factory=list)


def test_one_block_at_most_its_own_and_only_with_cause(backend, relay):
    numbers, seen = itertools.count(), Counter()
    backend.on_summary = lambda call: summary(" ".join(FACT.findall(call.text)[:20]) or "Nothing.")

    class Sessions(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.accounts = [self.new_account(rejects) for rejects in REJECTS]
            first = self.accounts[0]
            self.threads = {way: Thread(Client(relay, first, transport=way)) for way in WAYS}
            self.restarted = False

        def teardown(self):
            for thread in self.threads.values():
                thread.user.close()

        def new_account(self, rejects):
            return backend.login(f"user{next(numbers)}", rejects=rejects)

        def fact(self, thread):
            thread.facts.add(name := f"fact_{next(numbers)}")
            return name

        @rule(
            way=THREADS,
            move_to=st.sampled_from([None, *range(len(REJECTS))]),
            used=st.sampled_from([0, 0, 88, 96]),
            event=st.sampled_from(["turn", "turn", "turn", "drop", "error", "limit", "compaction"]),
        )
        def act(self, way, move_to, used, event):
            thread = self.threads[way]
            user = thread.user
            if move_to is not None:
                if self.accounts[move_to].spent:
                    self.accounts[move_to] = self.new_account(REJECTS[move_to])
                user.sign_in(self.accounts[move_to])
            account, start, last = user.account, len(backend.requests), thread.last
            was_low = last is not None and (last.used >= 85 or last.spent)
            sealed = sum("encrypted_content" in item for item in user.history)
            if event == "limit":
                account.spend()
            fails = account.spent or event == "error"

            prompt = None if event == "compaction" else self.fact(thread)
            known = set(thread.facts)
            if event == "compaction":
                result = user.compact()
            elif fails:
                backend.on_turn = [Status(400)]
                result = user.resume(prompt)
            else:
                cut = [say(drop="response.output_item.added")] * (event == "drop")
                backend.on_turn = [
                    *cut,
                    patch(self.fact(thread)),
                    say(used=max(used, account.used)),
                ]
                result = user.resume(prompt)
            assert result.completed is not fails
            assert fails or event == "drop" or result.clean

            sent = [r for r in backend.requests[start:] if r.kind in ("turn", "compaction")]
            for request in sent:
                assert len(request.blocks) <= 1
                assert set(FACT.findall(request.text)) <= thread.facts
                assert not request.foreign
            served = [request for request in sent if request.outcome == "completed"]
            if not served:
                seen["failed"] += 1
                return
            moved, lost = last not in (None, account), len(served[0].encrypted) < sealed
            if moved and (was_low or lost):
                (block,) = thread.kept = served[0].blocks
                assert set(FACT.findall(block)) == known
                seen["second block" if seen[user.thread_id] else "first block"] += 1
                seen[user.thread_id] += 1
                seen["summary"] += "<session_summary>" in block
                seen["removal"] += lost
            else:
                seen["kept"] += bool(thread.kept)
                seen["switch without cause"] += moved
            assert all(request.blocks == thread.kept for request in served)
            thread.last = account
            if event == "compaction":
                seen["absorbed"] += bool(thread.kept)
                thread.kept = []

        @precondition(
            lambda self: not self.restarted and any(t.kept for t in self.threads.values())
        )
        @rule()
        def restart(self):
            self.restarted = True
            self.teardown()
            relay.restart()
            seen["restart"] += 1

    # Shrinking would take minutes, and a summary's timing makes a run hard to repeat exactly.
    how = settings(max_examples=6, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Sessions, settings=how)
    reached = {name for name, count in seen.items() if count}
    assert reached >= {"first block", "second block", "summary", "removal", "kept", "absorbed"}
    assert reached >= {"switch without cause", "failed", "restart"}
    assert not relay.log_lines("fault in the relay")
