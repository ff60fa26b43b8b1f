"""What a restart must not lose, in SQLite or PostgreSQL."""

from relay_addon.store.database import StoreError
from relay_addon.store.merging import Record, merge
from relay_addon.store.queries import AccountQuota, Key, Store, StoredHandoff, StoredSession

__all__ = [
    "AccountQuota",
    "Key",
    "Record",
    "Store",
    "StoreError",
    "StoredHandoff",
    "StoredSession",
    "merge",
]
