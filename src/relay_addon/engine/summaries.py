"""Summary jobs, from a response in the band below the cut-off to a stored handoff."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from relay_addon import journal
from relay_addon.engine.quotas import Quotas
from relay_addon.engine.sessions import Session, Sessions
from relay_addon.engine.turn import Turn
from relay_addon.engine.work import off_loop
from relay_addon.handoff import policy
from relay_addon.handoff.block import render_block
from relay_addon.handoff.ledger import read_ledger
from relay_addon.handoff.material import INSTRUCTIONS, SCHEMA, Material, build_material
from relay_addon.handoff.records import Handoff, SessionState
from relay_addon.handoff.summary import Summary, parse_summary
from relay_addon.protocols.body import Body
from relay_addon.protocols.documents import load
from relay_addon.protocols.encrypted import compaction_items, without_encrypted
from relay_addon.protocols.entries import read_entries
from relay_addon.protocols.reply import Events, Reply
from relay_addon.providers.base import Account
from relay_addon.providers.refusals import refusal_in_event, refusal_in_response
from relay_addon.settings import OFF, Settings
from relay_addon.store import Key
from relay_addon.upstream import Answer, CallError, Upstream

_AT_ONCE = 4
_MAX_JOBS = 256
_TIMEOUT = 300


class Job(NamedTuple):
    """All that a summary needs. It holds no transcript, so a queue of them stays small."""

    session: Session
    account: Account
    url: str
    settings: Settings
    model: str
    material: Material
    sealed: Sequence[object]
    steps: int
    extras: bool
    """Whether to send what a server may not take: a compaction item, or a schema for the answer."""


class SummaryCall(NamedTuple):
    """A call that was made, for mitmweb to show. It holds no credential."""

    key: Key
    label: str
    url: str
    request: bytes
    started: float
    answer: Answer | None
    handoff: Handoff | None
    problem: str


class Summaries:
    def __init__(
        self, sessions: Sessions, quotas: Quotas, upstream: Upstream, clock: Callable[[], float]
    ) -> None:
        self._sessions = sessions
        self._quotas = quotas
        self._upstream = upstream
        self._clock = clock
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._jobs = 0
        self.on_call: Callable[[SummaryCall], None] = lambda call: None

    def _wanted(self, session: Session, account: Account, settings: Settings) -> bool:
        quota = self._quotas.get(account.id, session.state.limit)
        return session.state.account == account.id and policy.wants_summary(
            quota, settings.threshold
        )

    async def prepare(self, turn: Turn) -> Job | None:
        """The job that this completed turn calls for. It must then be passed to `run`."""
        session, settings, now = turn.session, turn.combo.settings, self._clock()
        if settings.summary_url == OFF or session.summarising or now < session.retry_at:
            return None
        if not self._wanted(session, turn.account, settings):
            return None
        if self._jobs >= _MAX_JOBS:
            journal.warn(f"{_MAX_JOBS} summaries are waiting, so further ones are put off.")
            return None
        session.summarising, job = True, None
        self._jobs += 1
        try:
            body = await turn.payload.body()
            job = await off_loop(_job, turn, body, session.state, session.pending(now))
        finally:
            if job is None:
                self._release(session)
        return job

    def _release(self, session: Session) -> None:
        session.summarising = False
        self._jobs -= 1

    async def run(self, job: Job) -> None:
        try:
            async with self._slots:
                if self._wanted(job.session, job.account, job.settings):
                    await self._summarise(job)
        finally:
            self._release(job.session)

    async def _summarise(self, job: Job) -> None:
        session, started = job.session, self._clock()
        headers, request = _request(job)
        answer, handoff, problem = None, None, ""
        try:
            answer = await self._upstream.fetch(job.url, headers, request, _TIMEOUT)
            summary = await off_loop(_summary, answer, job.material, started)
        except Exception as error:  # Whatever it is, each further try would cost quota.
            if job.extras and answer and answer.status in (400, 422):
                await self._summarise(job._replace(extras=False))
                return
            session.failures += 1
            delay = policy.back_off(session.failures)
            session.retry_at = self._clock() + delay
            problem = journal.cause(error)
            journal.say(
                f"Summary failed for {session}: {problem}. The next try is after {delay:g} s; "
                "a switch meanwhile gets the ledger.",
                logging.WARNING,
            )
        else:
            session.failures = 0
            handoff = await self._store(job, summary)
            problem = "" if handoff else "it arrived after the switch"
        label = job.account.label
        self.on_call(
            SummaryCall(session.key, label, job.url, request, started, answer, handoff, problem)
        )

    async def _store(self, job: Job, summary: Summary) -> Handoff | None:
        session, settings = job.session, job.settings
        # The switch may have gone through another relay.
        await self._sessions.load(session)
        if session.state.account != job.account.id:
            journal.say(f"A summary for {session} arrived after its switch and was discarded.")
            return None
        now = self._clock()
        count = job.material.message_count
        handoff = Handoff(
            job.account.id, summary, count, job.model, settings.threshold, now, now + settings.ttl
        )
        state = replace(session.state, summarised_steps=job.steps)
        self._sessions.replace_handoff(session, state, handoff)
        await self._sessions.written()
        covered = f"{count} message{'s' * (count != 1)}"
        journal.say(f"Summary stored for {session} ({covered}), ready for a switch.")
        return handoff


def _job(turn: Turn, body: Body, state: SessionState, handoff: Handoff | None) -> Job | None:
    settings = turn.combo.settings
    entries = [*body.entries(), *read_entries(turn.reply.items)]
    steps = policy.steps(state, entries)
    if handoff and steps - state.summarised_steps <= settings.max_messages:
        return None
    ledger = read_ledger(entries, state.ledger)
    reason = "The session may soon move to another account."
    record = render_block(reason, ledger, policy.known_summaries(state, handoff))
    material = build_material(entries, record, settings.max_messages, settings.mode != "standard")
    if settings.summary_url:
        url, sealed = f"{settings.summary_url}/chat/completions", []
    else:
        url = f"https://{turn.host}{turn.account.provider.root}/responses"
        sealed = compaction_items(without_encrypted(body, turn.edits.removed))
    model = settings.model or journal.printable(body.text("model")[:200])
    extras = bool(sealed or settings.summary_url)
    return Job(turn.session, turn.account, url, settings, model, material, sealed, steps, extras)


def _request(job: Job) -> tuple[dict[str, str], bytes]:
    headers = {"content-type": "application/json"}
    if not job.settings.summary_url:
        provider, sealed = job.account.provider, job.sealed if job.extras else ()
        body = provider.summary_request(job.model, INSTRUCTIONS, job.material.text, sealed)
        headers |= {**job.account.credentials, "accept": "text/event-stream"}
        return headers, msgspec.json.encode(body)
    if key := os.environ.get("CONTEXT_RELAY_SUMMARY_KEY", "").strip():
        headers["authorization"] = f"Bearer {key}"
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": job.material.text},
    ]
    body = {"model": job.model, "messages": messages, "max_tokens": 800, "temperature": 0.1}
    if job.extras:
        schema = {"name": "handoff", "strict": True, "schema": SCHEMA}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return headers, msgspec.json.encode(body)


def _summary(answer: Answer, material: Material, now: float) -> Summary:
    if answer.status != 200:
        refusal = refusal_in_response(answer.status, answer.headers, load(answer.body), now)
        raise CallError(f"status {answer.status}, {refusal.message}")
    reply = Reply()
    for event in map(load, Events().read_all(answer.body)):
        if failure := refusal_in_event(event, now):
            raise CallError(failure.message)
        reply.take(event)
    answers = [entry.text for entry in read_entries(reply.items) if entry.kind == "answer"]
    summary = parse_summary(answers[-1], material.system) if answers else None
    if summary is None:
        raise CallError("the answer holds no usable summary")
    return summary
