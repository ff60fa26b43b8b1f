"""Many sessions at once, with switches, compactions and faults, and then a search for secrets."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from urllib.parse import urlsplit

import httpx
import psutil

from tests.kit import Backend, Client, Endless, Garbage, Relay, Status, say, stores, summary
from tests.kit.client import Broken

from .growth import judge, sample

TASK = re.compile(r"task-\d+-")
COMBO = "relay_combos:\n  work:\n    accounts: [client, e, key]\n"
AT_ONCE = 16


class Provider:
    """Checks each request that the model sees, and fails now and then."""

    def __init__(self, backend, problems):
        self.problems, self.counts, self.random = problems, Counter(), random.Random(1)
        self.secrets, self.had_block = [], {}
        backend.on_turn, backend.on_summary = self.turn, self.summary
        backend.on_usage = lambda _: self.fault("usage", 0.3, Status(500), Garbage())

    def fault(self, kind, chance, *faults):
        if self.random.random() < chance:
            self.counts[f"{kind} faults"] += 1
            return self.random.choice(faults)
        return None

    def turn(self, request):
        prompt = re.findall(r"task-\d+-step-\d+", request.text)[-1]
        blocks = request.blocks
        self.had_block[prompt] = bool(blocks)
        self.counts[f"{request.transport} requests"] += 1
        if len(blocks) > 1 or len(set(TASK.findall(request.text))) > 1:
            self.problems.append(f"{prompt} came with two blocks, or another session's: {blocks}")
        if request.foreign:
            self.problems.append(f"{prompt} came with another account's {request.foreign}")
        self.search("a block", "".join(blocks))
        drop = say("Half an ans", drop="response.output_text.done")
        return self.fault("provider", 0.01, drop, Status(500)) or say(f"Did {prompt}.")

    def summary(self, request):
        self.counts["summary calls"] += 1
        self.search("a summary's material", request.text)
        # A model may repeat a secret from the compaction item, which the relay cannot mask.
        text = f"About {' '.join(set(TASK.findall(request.text)))}. {request.account.token}"
        echo = Status(401, {"error": {"message": f"Bad token {request.account.token}"}})
        faults = echo, Garbage(), Endless(b"x" * 2**18), summary(drop="response.completed")
        return self.fault("summary", 0.1, *faults) or summary(text)

    def search(self, where, text):
        if any(secret in text for secret in self.secrets):
            self.problems.append(f"a secret is in {where}")


class Session:
    def __init__(self, number, relay, provider, accounts, proxy_url):
        self.name, self.provider, self.accounts = f"task-{number}-", provider, accounts
        self.random, self.steps, self.hangs_up = random.Random(number), 0, False
        self.client = Client(
            relay,
            accounts[number % len(accounts)],
            transport=("ws", "http")[number % 2],
            proxy_url=proxy_url,
            on_event=self.watch,
        )

    def watch(self, event):
        if self.hangs_up and event["type"] == "response.output_text.delta":
            self.hangs_up = False
            self.provider.counts["client faults"] += 1
            raise Broken("the client hangs up")

    def work(self, turns):
        for _ in range(turns):
            self.turn()
        if self.steps % 30 < turns and not self.client.compact().completed:
            self.provider.problems.append(f"{self.name} could not compact")

    def turn(self):
        client, provider, old = self.client, self.provider, self.client.account
        if self.steps and len(self.accounts) > 1 and self.random.random() < 0.08:
            client.sign_in(self.random.choice([a for a in self.accounts if a is not old]))
            provider.counts["switches"] += 1
        self.steps += 1
        self.hangs_up = self.random.random() < 0.01
        step = f"{self.name}step-{self.steps}"
        pasted = f"{old.token} {old.refresh_token} {client.proxy_url}" * (self.steps % 10 == 1)
        result = client.resume(f"Do {step}. {pasted}")
        client.sent.clear()
        if not result.completed or result.answer != f"Did {step}.":
            provider.problems.append(f"{step} was lost: {result}")
        elif client.account is not old and old.used >= 85 and not provider.had_block[step]:
            provider.problems.append(f"{step} left an account at {old.used}% with no handoff")


def crowd(folder, problems, *, web, sessions=200, waves=10, turns=10):
    with Backend(record=False) as backend:
        provider = Provider(backend, problems)
        own = [backend.login("a", used=88), backend.login("b", used=88, rejects="others")]
        own.append(backend.login("c", reports_quota=False))
        d, e, key = backend.login("d"), backend.login("e", used=88), backend.api_key("key")
        relay = Relay(backend, folder, web=web)
        e.issue_tokens(lifetime=-60)
        relay.cli("accounts", "add", "e", "--codex-home", e.write_home(folder / "e"))
        relay.cli("accounts", "add", "key", "--api-key-stdin", stdin=key.token)
        (relay.home / "mitm.conf").write_text(COMBO)
        with relay, ThreadPoolExecutor(AT_ONCE) as pool:
            url, db = relay.combo_url("work"), relay.home / "relay.db"
            everyone = [
                Session(n, relay, provider, *((own, None) if n % 5 else ([d], url)))
                for n in range(sessions)
            ]
            samples, started = [], time.monotonic()
            for wave in range(waves):
                provider.secrets = [s for one in backend.accounts.values() for s in one.secrets]
                provider.secrets.append(urlsplit(url).password)
                if spent := {waves // 3: d, waves // 2: e}.get(wave):
                    spent.spend()
                with stores.locked(db) if wave == 2 else nullcontext():
                    list(pool.map(lambda session: session.work(turns), everyone))
                samples.append(sample(relay))
            seconds = time.monotonic() - started
            cpu = sum(psutil.Process(relay.process.pid).cpu_times()[:2])
            for session in everyone:
                session.client.close()
            if web:
                provider.search("mitmweb's events", _events(relay))
            provider.search("the store", stores.contents(db).decode("latin-1"))
        provider.search("the log", relay.log)
    problems += [f"the fake backend crashed: {crash!r}" for crash in backend.crashes]
    problems += relay.log_lines("Traceback|fault in the relay")
    deliveries = stores.delivered(db)
    logged = len(relay.log_lines("Handoff delivered"))
    if not deliveries or len(deliveries) != logged:
        problems.append(f"{logged} handoffs were delivered, and {len(deliveries)} are stored")
    if not relay.log_lines("billed per token"):
        problems.append("the combo never reached its API key")
    yield f"{sessions} sessions, {sum(s.steps for s in everyone)} turns, {seconds:.0f} s"
    yield f"the relay used {cpu:.0f} s of CPU"
    yield f"{len(deliveries)} handoffs, {sum(bool(d.handoff) for d in deliveries)} with a summary"
    yield ", ".join(f"{count} {name}" for name, count in sorted(provider.counts.items()))
    yield from judge(samples, problems, folder.name)


def _events(relay):
    events = httpx.get(relay.web_url.replace("/?", "/events?"), trust_env=False, timeout=60).text
    assert "Handoff delivered" in events, events[:200]
    return events
