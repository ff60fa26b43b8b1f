"""Injection: what a request must carry for the account that serves it, and what then remains."""

from collections.abc import Callable

from msgspec.structs import replace

from relay_addon import journal
from relay_addon.engine.identify import session_header, tip_after
from relay_addon.engine.outgoing import issued_values
from relay_addon.engine.quotas import Quotas
from relay_addon.engine.sessions import Sessions
from relay_addon.engine.turn import Edits, Turn
from relay_addon.engine.work import Background, off_loop
from relay_addon.handoff import policy
from relay_addon.handoff.ledger import read_ledger
from relay_addon.handoff.records import Delivery, SessionState
from relay_addon.protocols.encrypted import PART, encrypted_items

_MAX_STALE = 32


class Injection:
    def __init__(self, sessions: Sessions, quotas: Quotas, clock: Callable[[], float]) -> None:
        self._sessions = sessions
        self._quotas = quotas
        self._clock = clock
        self.background = Background()

    def _last_account(self, turn: Turn) -> str:
        return policy.last_account(turn.session.state, turn.session.pending(self._clock()))

    async def prepare(self, turn: Turn) -> None:
        """The same whether the user changed account or a combo did."""
        session, account, last = turn.session, turn.account.id, self._last_account(turn)
        turn.moved = account != (session.tried or last or turn.caller.account.id)
        if turn.kind in ("upgrade", "prewarm"):
            return
        if turn.moved:
            await self._note_move(turn)
        session.tried = account

        state = session.state
        if not turn.is_work or (last in ("", account) and not state.owed):
            turn.edits = Edits(state.block, state.removed.get(account, frozenset()))
            return
        body, handoff = await turn.payload.body(), session.pending(self._clock())
        old_quota = self._quotas.get(last, state.limit)
        turn.switch = switch = await off_loop(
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
        turn.edits = Edits(
            switch.delivery.block if switch.delivery else state.block, switch.removed
        )

    async def _note_move(self, turn: Turn) -> None:
        session, member = turn.session, turn.route.member
        # Whatever the client echoes at this moment, the new account cannot have issued it.
        issued = issued_values(turn, await turn.payload.body())
        stale = tuple(dict.fromkeys((*issued, *session.state.stale)))[:_MAX_STALE]
        state = replace(session.state, stale=stale)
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
        parent = await self._parent(turn)
        known = policy.inherit(session.state, parent, encrypted) if parent else session.state
        state = policy.after_rejection(known, self._last_account(turn), account.id, sent)
        if state is None:
            return False
        self._sessions.update(session, state)
        kinds = [kind for digest, kind in encrypted.items() if digest in state.removed[account.id]]
        journal.say(
            f"{account.label} cannot read part of {session}: {policy.tally(kinds)} "
            "removed, and the request is sent again."
        )
        return True

    async def _parent(self, turn: Turn) -> SessionState | None:
        """The state of the thread that spawned this one, until this one has its own."""
        name = session_header(turn.caller, "x-codex-parent-thread-id")
        if not name or turn.session.state.account:
            return None
        parent = self._sessions.get(turn.session.key._replace(session_id=name))
        await self._sessions.load(parent)
        return parent.state

    def complete(self, turn: Turn) -> None:
        session, account, switch = turn.session, turn.account.id, turn.switch
        state, delivery = session.state, None
        moved = state.account != account
        if switch and (moved or state.owed):
            state = policy.after_switch(state, switch)
            delivery = switch.delivery and replace(switch.delivery, delivered_at=self._clock())
        elif state.account not in ("", account):
            return  # A slow answer of the old account, which the switch has overtaken.
        limit = turn.limit or state.limit
        state = replace(state, account=account, limit=limit, refused_by="", refused_at=0)
        if turn.tip is not None:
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
        session, body = turn.session, await turn.payload.body()
        state = session.state
        entries = await off_loop(body.entries)
        ledger = await off_loop(read_ledger, entries, state.ledger)
        steps = await off_loop(policy.steps, state, entries)
        # Codex keeps messages through a compaction, and a subagent's task is part of one.
        encrypted = await off_loop(encrypted_items, body) if state.removed else {}
        parts = {digest for digest, kind in encrypted.items() if kind == PART}
        self._sessions.update(session, policy.after_compaction(session.state, ledger, steps, parts))
