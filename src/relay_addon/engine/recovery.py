"""What follows a refusal: it is noted, and the request is sent again if that can help."""

import asyncio
from datetime import datetime
from shlex import quote
from typing import Literal

from msgspec.structs import replace

from relay_addon import journal
from relay_addon.engine.identify import session_header
from relay_addon.engine.relay import Relay
from relay_addon.engine.turn import Turn
from relay_addon.handoff.policy import with_stale
from relay_addon.handoff.quota import RECHECK, Quota
from relay_addon.presence import exec_clients
from relay_addon.protocols.encrypted import digest
from relay_addon.providers.refusals import Refusal, limit_error

type Outcome = Literal["again", "spent", "pass"]
"""Send it again; show the client the combo's earliest reset; or pass the refusal on as it is."""


async def recover(relay: Relay, turn: Turn, refusal: Refusal) -> Outcome:
    outcome: Outcome = "pass"
    is_new = turn.account.id != turn.session.state.account
    if refusal.kind == "limit":
        outcome = await _limit(relay, turn, refusal)
    elif refusal.kind == "encrypted" and turn.kind != "upgrade":
        outcome = "again" if await relay.injection.repair(turn) else "pass"
    elif refusal.kind == "login" and turn.route.member.enrolment:
        relay.logins.rejected(turn.route.member)
        outcome = "again"
    elif refusal.kind == "model" and turn.route.member.enrolment and is_new:
        member, model = turn.route.member, turn.identity.model
        relay.router.unfit(member.account, model)
        journal.warn(f"Account {member} lacks {model} and is skipped.", (member.account.id, model))
        outcome = "again"
    if outcome == "again" and refusal.kind != "encrypted" and turn.turn_state:
        # The client may have taken it, and would then echo it to the next account.
        stale = with_stale(turn.session.state, [digest(turn.turn_state)])
        relay.sessions.update(turn.session, stale)
    if outcome != "again" and turn.kind in ("turn", "compaction"):
        turn.session.bounces, turn.session.chosen = 0, ""
    return outcome


def may_bounce(turn: Turn) -> bool:
    """Whether the client can be asked to send the request again without its user seeing that."""
    return turn.session.bounces < turn.caller.silent_retries


def expects_limit(relay: Relay, turn: Turn) -> bool:
    """Whether to hold back a 200 stream, since a limit in it could not be mended once it flows."""
    if turn.route.last_resort:
        return turn.route.has_refused
    if not turn.combo.accounts or may_bounce(turn):
        return False
    return turn.caller.is_codex or relay.quota(turn).reached(100)


def all_spent(relay: Relay, turn: Turn) -> dict[str, object]:
    return limit_error(turn.route.earliest_reset, relay.clock())


async def _limit(relay: Relay, turn: Turn, refusal: Refusal) -> Outcome:
    session, account, now = turn.session, turn.account, relay.clock()
    state = session.state
    quota = account.provider.quota_in_headers(refusal.headers, now)
    if not quota or not (quota.windows or "x-codex-active-limit" in refusal.headers):
        quota = Quota(limit=relay.quota(turn).limit)
    relay.quotas.drew_on(account.id, turn.identity.model, quota.limit)
    relay.quotas.refused(account, quota, refusal.resets_at)
    is_news = state.refused_by != account.id or now - state.refused_at > RECHECK
    # A subagent's thread is resumed through the session that it belongs to.
    resume_id = session_header(turn.caller, "session-id", "thread-id") * turn.caller.is_codex
    state = replace(state, limit=quota.limit, refused_by=account.id, refused_at=now)
    relay.sessions.update(
        session, replace(state, resume_id=resume_id, tip=state.tip or turn.identity.tip or "")
    )

    route = await relay.route(turn.caller, turn.payload, turn.combo, turn.identity)
    moves = route.member.account != account
    if is_news and not session.side:
        resets_at = relay.quotas.get(account.id, quota.limit).returns_at
        until = f" until {datetime.fromtimestamp(resets_at):%a %d %b %H:%M}" if resets_at else ""
        spent = f" No account of combo {turn.combo.name} has quota left." * route.last_resort
        advice = await _advice(relay, turn, resume_id) if resume_id and not moves else ""
        journal.say(f"Limit hit: {turn.route.member} refuses {session}{until}.{spent}{advice}")
    if moves:
        return "again"
    turn.route = route
    return "spent" if route.last_resort and not account.provider.bills_per_token else "pass"


async def _advice(relay: Relay, turn: Turn, resume_id: str) -> str:
    command = f"codex --no-daemon resume {quote(resume_id)}"
    if await asyncio.to_thread(exec_clients, relay.config.home):
        combo = f"--combo {turn.combo.name} " * bool(turn.combo.accounts)
        command = f"context-relay exec {combo}-- {command}"
    return f" Quit Codex, sign in with another account, and run: {command}"
