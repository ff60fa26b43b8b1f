"""One model request on its way through the relay."""

from dataclasses import dataclass, field
from typing import NamedTuple

from relay_addon.engine.sessions import Session
from relay_addon.engine.work import off_loop
from relay_addon.handoff.policy import Switch
from relay_addon.handoff.records import SessionState
from relay_addon.protocols.body import Body
from relay_addon.protocols.encoding import unpack
from relay_addon.protocols.encrypted import is_compaction
from relay_addon.protocols.reply import Reply
from relay_addon.providers.base import Account, Headers
from relay_addon.routing.router import Route
from relay_addon.settings import Combo

_SMALL = 64 * 1024
"""A body that takes less time to split than to hand to a thread."""


@dataclass(frozen=True)
class Caller:
    """What the head of a request says. On a socket, it holds for every frame."""

    account: Account
    combo: str
    host: str
    endpoint: str
    """The path below the provider's root, such as /responses."""
    query: str
    headers: Headers = field(repr=False)
    connection: str
    on_socket: bool

    @property
    def is_codex(self) -> bool:
        name = self.headers.get("originator") or self.headers.get("user-agent", "")
        return "thread-id" in self.headers and name.lower().startswith("codex")

    @property
    def is_opencode(self) -> bool:
        return self.headers.get("user-agent", "").startswith("opencode/")

    @property
    def silent_retries(self) -> int:
        """How often the client sends one request again, when told 503, before it shows it."""
        return (1 if self.on_socket else 4) if self.is_codex else 0


class Payload:
    """A request's body, parsed only if something needs it."""

    def __init__(self, data: bytes = b"", encoding: str = "", parsed: Body | None = None) -> None:
        self.data = data
        self.encoding = encoding
        self.parsed = parsed
        self.follows: SessionState | None = None
        """For a client with no session id: the state of the session that this history continues."""

    async def body(self) -> Body:
        if self.parsed is None:
            small = len(self.data) < _SMALL and not self.encoding
            self.parsed = self._parse() if small else await off_loop(self._parse)
        return self.parsed

    def _parse(self) -> Body:
        return Body.parse(unpack(self.data, self.encoding))


class Edits(NamedTuple):
    """How the history that the provider gets differs from the client's."""

    block: str = ""
    removed: frozenset[str] = frozenset()


class Identity(NamedTuple):
    """What a request says of itself, whoever serves it."""

    session: Session
    kind: str
    """`turn`, `compaction`, `prewarm`, or `upgrade` for the opening of a socket."""
    model: str = ""
    tip: str | None = None
    """For a client with no session id: the fingerprint of the request's history."""
    parent: str = ""
    """The thread that spawned this one as a subagent, or that it was forked from."""
    is_fork: bool = False


@dataclass(eq=False)
class Turn:
    caller: Caller
    payload: Payload
    combo: Combo
    identity: Identity
    route: Route
    started: float
    moved: bool = False
    """The session's previous request went to another account."""
    edits: Edits = field(default_factory=Edits)
    switch: Switch | None = None
    turn_state: str = ""
    """The value that this attempt's account gave a socket's client to echo."""
    limit: str = ""
    """The limit that the request drew on, once the response has said."""
    reply: Reply = field(default_factory=Reply)

    @property
    def session(self) -> Session:
        return self.identity.session

    @property
    def kind(self) -> str:
        return self.identity.kind

    @property
    def account(self) -> Account:
        return self.route.member.account

    @property
    def is_work(self) -> bool:
        """Whether it advances the conversation, and so may take or cause a handoff."""
        return self.kind in ("turn", "compaction") and not self.session.side

    @property
    def compacts(self) -> bool:
        asked = self.kind == "compaction" and not self.reply.is_cut_short
        return asked or any(map(is_compaction, self.reply.items))

    @property
    def is_redirected(self) -> bool:
        return self.account.provider is not self.caller.account.provider

    @property
    def host(self) -> str:
        return self.account.provider.host if self.is_redirected else self.caller.host

    @property
    def path(self) -> str:
        return self.account.provider.root + self.caller.endpoint + self.caller.query
