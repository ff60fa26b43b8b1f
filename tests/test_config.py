import re

import pytest

from relay_addon.config import KEYS, find_conf, make_config, read_conf
from relay_addon.settings import SettingError, parse_settings
from tests.kit import ROOT

TEXT = "# Größe\nrelay_threshold: 80%\nrelay_combos:\n  work:\n    accounts: [client]\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "mitm.conf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return make_config(read_conf(path), {})

    return load


@pytest.mark.parametrize(
    "content",
    [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n"), TEXT.rstrip()],
)
def test_the_file_reads_the_same_however_it_was_saved(load, content):
    assert load(content).combos == load(TEXT).combos
    assert load(content).combos["work"].settings.threshold == 80


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "relay_ttl: 1h\nrelay_ttl: 2h",
            'line 2 is not valid YAML: found duplicate key "relay_ttl"',
        ),
        ("relay_combos:\n\twork: 1", "line 2 is not valid YAML"),
        ("relay_threshold=80%", "lines of the form 'name: value'"),
        (
            "rely_threshold: 80%",
            "line 1: rely_threshold is not an option here. Did you mean relay_",
        ),
        ("handoffThreshold: 0.8", "Here it is relay_threshold"),
        ("relay_combos: [work]", "must map names to combos"),
        ("relay_home: 5", "must be a path"),
        ("relay_model: 2027-13-45", "not valid YAML"),
        (TEXT.encode("cp1252"), "not plain text in UTF-8"),
        ("relay_mode: standard\nrelay_ttl:5h\n", "line 2 is not valid YAML: put a space after"),
        ("relay_ttl:\xa05h\nrelay_mode: standard", "line 1 is not valid YAML: a no-break space"),
        ("threshold: 80%", "Did you mean relay_threshold?"),
        ("relay_combos:\n  work: [client]", "after 'accounts:'"),
        ("relay_home: $NO_SUCH_NAME/relay", "a variable that does not exist"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("#" * 300_000, "larger than 256 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(load, content, cause):
    with pytest.raises(SettingError, match=f"mitm.conf .*{re.escape(cause)}"):
        load(content)


def test_paths_in_the_file_start_from_its_folder(load, tmp_path):
    config = load("relay_home: data")
    assert (config.home, config.db) == (tmp_path / "data", str(tmp_path / "data" / "relay.db"))


def test_the_file_in_the_home_comes_before_the_one_beside_the_entry_file(tmp_path):
    given = {"relay_home": str(tmp_path)}
    assert find_conf(given, ROOT) == ROOT / "mitm.conf"
    (tmp_path / "mitm.conf").touch()
    assert find_conf(given, ROOT) == tmp_path / "mitm.conf"
    assert find_conf({**given, "relay_conf": str(tmp_path / "x")}, ROOT) == tmp_path / "x"


def test_the_shipped_file_shows_every_option_and_its_examples_are_valid(load):
    shipped = (ROOT / "mitm.conf").read_text()
    assert load(shipped).combos["default"].settings == parse_settings({})
    config = load(re.sub(r"(?m)^# (?=relay_\w+:|  )", "", shipped))
    assert config.conf.values.keys() == set(KEYS) - {"relay_conf"}


def test_a_variable_in_a_path_is_expanded(load, tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", str(tmp_path))
    assert load("relay_home: $PLACE/data").home == tmp_path / "data"


def test_a_file_is_no_home(load, tmp_path):
    (tmp_path / "notes.txt").write_text("Buy milk.")
    with pytest.raises(SettingError, match="txt, but that is a file"):
        load("relay_home: notes.txt")
