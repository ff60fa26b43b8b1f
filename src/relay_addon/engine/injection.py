"""Injection: what a request must carry for the account that serves it, and what then remains."""

from collections.abc import Callable

from msgspec.structs import replace

from relay_addon import journal
from relay_addon.engine.identify import keep_apart, tip_after
from relay_addon.engine.outgoing import issued_values
from relay_addon.engine.quotas import Quotas
from relay_addon.engine.sessions import Sessions
from relay_addon.engine.turn import Edits, Payload, Turn
from relay_addon.engine.work import Background, off_loop
from relay_addon.handoff import policy
from relay_addon.handoff.ledger import read_ledger
from relay_addon.handoff.records import Delivery
from relay_addon.protocols.body import Body
from relay_addon.protocols.encrypted import PART, encrypted_items
from relay_addon.store import Key

_MAX_HELD = 32 * 2**20


class Injection:
    def __init__(self, sessions: Sessions, quotas: Quotas, clock: Callable[[], float]) -> None:
        self._sessions = sessions
        self._quotas = quotas
        self._clock = clock
        self.background = Background()
        self._latest: dict[Key, tuple[bytes, str]] = {}
        """The body and encoding of each opencode session's last turn, oldest first."""

    def _last_account(self, turn: Turn) -> str:
        return policy.last_account(turn.session.state, turn.session.pending(self._clock()))

    async def prepare(self, turn: Turn) -> None:
        """The same whether the user changed account or a combo did."""
        keep_apart(self._sessions, turn)
        session, account, last = turn.session, turn.account.id, self._last_account(turn)
        turn.moved = account != (session.tried or last or turn.caller.account.id)
        if turn.kind in ("upgrade", "prewarm"):
            return
        if turn.moved:
            await self._note_move(turn)
        session.tried = session.chosen = account

        state = session.state
        # A block that the provider has stored cannot be taken out, so no other may join it.
        has_block = state.block_is_stored and (await turn.payload.body()).is_partial
        kept = "" if has_block else state.block
        if not turn.is_work or (last in ("", account) and not state.owed):
            turn.edits = Edits(kept, state.removed.get(account, frozenset()))
            return
        body, handoff = await self._history(turn), session.pending(self._clock())
        old_quota = self._quotas.get(last, state.limit)
        switch = await off_loop(
            lambda: policy.plan_switch(
                state,
                handoff,
                account=account,
                old_quota=old_quota,
                threshold=turn.combo.settings.threshold,
                entries=body.entries(),
                encrypted=encrypted_items(body),
                # The API host is known to reject what a ChatGPT login made.
                drop_foreign=turn.is_redirected,
            )
        )
        turn.switch = switch = switch._replace(delivery=None) if has_block else switch
        turn.edits = Edits(switch.delivery.block if switch.delivery else kept, switch.removed)

    async def _history(self, turn: Turn) -> Body:
        """opencode's compaction request is one text, in which a tool could pose as the user."""
        latest = self._latest.get(turn.session.key) if turn.kind == "compaction" else None
        return await (Payload(*latest) if latest else turn.payload).body()

    def _hold(self, turn: Turn) -> None:
        self._latest.pop(turn.session.key, None)
        self._latest[turn.session.key] = turn.payload.data, turn.payload.encoding
        size = sum(len(data) for data, _ in self._latest.values())
        while size > _MAX_HELD:
            size -= len(self._latest.pop(next(iter(self._latest)))[0])

    async def _note_move(self, turn: Turn) -> None:
        session, member = turn.session, turn.route.member
        # Whatever the client echoes at this moment, the new account cannot have issued it.
        issued = issued_values(turn, await turn.payload.body())
        state = policy.with_stale(session.state, issued)
        if member.enrolment and member.account.provider.bills_per_token and turn.is_work:
            state = replace(state, billed_at=self._clock())
            journal.say(f"From now on {session} is billed per token, to the API key {member}.")
        elif turn.combo.accounts and turn.is_work:
            journal.say(f"Combo {turn.combo.name} sends {session} to {member}.")
        self._sessions.update(session, state)

    async def repair(self, turn: Turn) -> bool:
        """The provider rejected encrypted items. Says whether the next attempt will differ."""
        session, account = turn.session, turn.account
        encrypted = await off_loop(encrypted_items, await turn.payload.body())
        sent = encrypted.keys() - turn.edits.removed
        state = policy.after_rejection(session.state, self._last_account(turn), account.id, sent)
        if state is None:
            return False
        self._sessions.update(session, state)
        kinds = [kind for digest, kind in encrypted.items() if digest in state.removed[account.id]]
        journal.say(
            f"{account.label} cannot read part of {session}: {policy.tally(kinds)} "
            "removed, and the request is sent again."
        )
        return True

    def complete(self, turn: Turn) -> None:
        keep_apart(self._sessions, turn)
        session, account, switch = turn.session, turn.account.id, turn.switch
        state, delivery = session.state, None
        moved = state.account != account
        if switch and (moved or state.owed):
            state = policy.after_switch(state, switch)
            delivery = switch.delivery and replace(switch.delivery, delivered_at=self._clock())
        elif state.account not in ("", account):
            return  # A slow answer of the old account, which the switch has overtaken.
        limit = turn.limit or self._quotas.drawn_on(account, turn.identity.model).limit
        state = replace(state, account=account, limit=limit, refused_by="", refused_at=0)
        if not turn.caller.is_codex and not turn.caller.on_socket:
            state = replace(state, block_is_stored=_leaves_block_stored(turn))
        if turn.caller.is_opencode and turn.kind == "turn" and turn.payload.data:
            self._hold(turn)
        if turn.identity.tip is not None:
            state = replace(state, tip=tip_after(turn))
            self._sessions.answered(session, turn.reply.id)
        if switch and (moved or delivery):
            self._sessions.replace_handoff(session, state, None, delivery)
        else:
            self._sessions.update(session, state)
        if delivery:
            journal.say(f"Handoff delivered: {session} {self.describe(delivery)}.")
        if turn.compacts:
            session.settling = self.background.start(self._absorb(turn), "A ledger was not kept")

    def describe(self, delivery: Delivery) -> str:
        old, new = (self._quotas.label(a) for a in (delivery.from_account, delivery.to_account))
        move = f"on {new}" if old in ("", new) else f"from {old} to {new}"
        return f"{move}, with {'summary and ledger' if delivery.handoff else 'the ledger alone'}"

    async def _absorb(self, turn: Turn) -> None:
        """This request held the last copy of the history that the compaction replaces."""
        session, body = turn.session, await self._history(turn)
        state = session.state
        entries = await off_loop(body.entries)
        ledger = await off_loop(read_ledger, entries, state.ledger)
        steps = await off_loop(policy.steps, state, entries)
        # Codex keeps messages through a compaction, and a subagent's task is part of one.
        encrypted = await off_loop(encrypted_items, body) if state.removed else {}
        parts = {digest for digest, kind in encrypted.items() if kind == PART}
        self._sessions.update(session, policy.after_compaction(session.state, ledger, steps, parts))


def _leaves_block_stored(turn: Turn) -> bool:
    """A response passes its request's items on to the next request, but not its instructions."""
    body = turn.payload.parsed
    if body is None or body.is_chat:
        return False
    if turn.edits.block:
        return not body.text("instructions")
    return body.is_partial and turn.session.state.block_is_stored
