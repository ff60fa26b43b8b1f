"""Every later release opens the stores in `releases/`. Add dumps there; never edit one."""

from pathlib import Path

import pytest
from msgspec import Struct
from msgspec.structs import fields

from tests.kit import stores
from tests.store import samples

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_store_is_read_whole_and_written_to(release, location):
    if "://" in location:
        stores.sql(location, (release / "postgres.sql").read_text("utf-8"))
    else:
        Path(location).parent.mkdir()
        with stores.connect(location) as connection:
            connection.executescript((release / "sqlite.sql").read_text("utf-8"))
    with stores.opened(location) as store:
        samples.assert_filled(store)
        store.forget(None)
        samples.fill(store)
        samples.assert_filled(store)


def defaults_in(value):
    if isinstance(value, tuple):
        return [name for member in value for name in defaults_in(member)]
    if not isinstance(value, Struct):
        return []
    pairs = [(field, getattr(value, field.name)) for field in fields(value)]
    own = [field.name for field, member in pairs if not member or member == field.default]
    return own + defaults_in(tuple(member for _, member in pairs))


def test_the_samples_fill_every_stored_field():
    assert defaults_in((samples.STATE, samples.DELIVERY, samples.QUOTA)) == []
