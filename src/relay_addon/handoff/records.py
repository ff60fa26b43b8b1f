"""What the relay keeps of a session. These values are stored: a changed field needs a migration."""

from msgspec import Struct

from relay_addon.handoff.ledger import Ledger
from relay_addon.handoff.quota import PLAN
from relay_addon.handoff.summary import Summary


class Handoff(Struct, frozen=True):
    """A summary that waits for a switch."""

    from_account: str
    summary: Summary
    message_count: int
    model: str
    threshold: float
    """In percent."""
    generated_at: float
    expires_at: float


class Delivery(Struct, frozen=True):
    """A block that an account was given."""

    from_account: str
    to_account: str
    reason: str
    block: str
    removed: tuple[str, ...] = ()
    """The types of the items that were removed from the history, one entry for each."""
    handoff: Handoff | None = None
    """None for a block that holds the ledger alone."""
    delivered_at: float = 0


class SessionState(Struct, frozen=True, omit_defaults=True):
    account: str = ""
    """The account that last completed a response."""
    limit: str = PLAN
    refused_by: str = ""
    """The account that last refused the session for its limit, if none has served it since."""
    refused_at: float = 0
    resume_id: str = ""
    """What `codex resume` takes after that refusal. A subagent is resumed through its root."""
    billed_at: float = 0
    """When a combo last moved the session from a login to an API key."""
    tip: str = ""
    """For a client that sends no session id: the fingerprint of the history so far."""

    block: str = ""
    """The kept block, sent with every full request until a compaction absorbs it."""
    block_is_stored: bool = False
    """The provider keeps a block among the items that `previous_response_id` stands for."""
    summaries: tuple[Summary, ...] = ()
    """Those already delivered, newest first."""
    ledger: Ledger = Ledger()
    """As of the last compaction or delivery."""

    compacted_steps: int = 0
    """Messages and tool calls that compactions have replaced."""
    summarised_steps: int = 0
    """Messages and tool calls in the session when its pending handoff was written."""

    makers: dict[str, str] = {}
    """Digest of an encrypted item to the account that made it. One not listed is `account`'s."""
    removed: dict[str, frozenset[str]] = {}
    """Account to the digests of the encrypted items that it does not get."""
    owed: bool = False
    """Items were removed, and no block has made up for them yet."""
    stale: tuple[str, ...] = ()
    """Digests of the cookies and turn state that earlier accounts issued."""
