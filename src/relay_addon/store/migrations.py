"""The store's formats, in order. A released migration is never edited: add another."""

from collections.abc import Callable

from peewee import (
    CompositeKey,
    Database,
    DateTimeField,
    DoubleField,
    Field,
    IntegerField,
    Model,
    TextField,
)
from playhouse.migrate import SchemaMigrator, migrate  # type: ignore[import-untyped]


class NewerStore(Exception):
    """The store has had a migration that this release does not know."""


class Applied(Model):
    name = TextField(primary_key=True)

    class Meta:
        table_name = "relay_migrations"


def _create(db: Database, table: str, key: tuple[str, ...], **columns: Field) -> None:
    meta = type(
        "Meta", (), {"database": db, "table_name": table, "primary_key": CompositeKey(*key)}
    )
    db.create_tables([type(table, (Model,), {**columns, "Meta": meta})])


def _text(*names: str) -> dict[str, Field]:
    return {name: TextField() for name in names}


def m001_handoffs(db: Database) -> None:
    _create(
        db,
        "context_handoffs",
        ("session_id", "combo_name"),
        **_text("session_id", "combo_name", "from_account", "summary", "key_decisions"),
        **_text("task_progress", "active_entities"),
        message_count=IntegerField(),
        model=TextField(),
        warning_threshold_pct=DoubleField(),
        generated_at=DateTimeField(),
        expires_at=DateTimeField(),
    )


def m002_sessions(db: Database) -> None:
    key = ("session_id", "combo_name")
    columns = _text(*key, "account", "tip", "state")
    _create(db, "relay_sessions", key, **columns, seen_at=DateTimeField())
    migrator = SchemaMigrator.from_database(db)
    migrate(*(migrator.add_index("relay_sessions", (name,)) for name in ("tip", "seen_at")))


def m003_deliveries(db: Database) -> None:
    key = ("session_id", "combo_name", "delivered_at")
    columns = _text("session_id", "combo_name", "delivery")
    _create(db, "relay_deliveries", key, **columns, delivered_at=DateTimeField())


def m004_quotas(db: Database) -> None:
    key = ("account", "limit_name")
    _create(db, "relay_quotas", key, **_text(*key, "label", "quota"), seen_at=DateTimeField())


MIGRATIONS: list[Callable[[Database], None]] = [
    m001_handoffs,
    m002_sessions,
    m003_deliveries,
    m004_quotas,
]


def due(db: Database) -> list[Callable[[Database], None]]:
    """The migrations that this store lacks. Reads only."""
    Applied.bind(db)
    applied = (
        {row.name for row in Applied.select()} if db.table_exists("relay_migrations") else set()
    )
    if applied - {migration.__name__ for migration in MIGRATIONS}:
        raise NewerStore("it comes from a newer release and is left untouched; upgrade the relay")
    return [migration for migration in MIGRATIONS if migration.__name__ not in applied]


def apply(db: Database, migration: Callable[[Database], None]) -> None:
    Applied.create_table()
    with db.atomic():
        # The insert is also the lock: of two relays that start together, one waits and skips.
        if Applied.insert(name=migration.__name__).on_conflict_ignore().as_rowcount().execute():
            migration(db)
