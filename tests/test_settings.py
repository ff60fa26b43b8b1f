import pytest

from relay_addon.settings import SettingError, parse_combo, parse_option, parse_settings


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        *(("relay_threshold", form, 85) for form in ("85%", "0.85", 0.85, 85, " 85 % ", ".85")),
        ("relay_threshold", "0.5%", 0.5),
        ("relay_threshold", 0.57, 57),
        ("relay_providers", [" Codex ", "OPENAI"], {"codex", "openai"}),
        ("relay_providers", ["codex,openai"], {"codex", "openai"}),
        ("relay_providers", [""], set()),
        ("relay_max_messages", 1, 5),
        ("relay_max_messages", "500", 100),
        ("relay_ttl", "90s", 90),
        ("relay_ttl", "1.5H", 5400),
        ("relay_ttl", "2d", 172800),
        ("relay_summary_url", False, "off"),
        ("relay_summary_url", "http://h:1/v1/chat/completions/", "http://h:1/v1"),
        ("relay_model", " ", None),
    ],
)
def test_values_are_read_as_users_write_them(name, written, meant):
    assert parse_option(name, written) == meant


@pytest.mark.parametrize(
    ("name", "written", "allowed"),
    [
        ("relay_threshold", "95%", "stop at 95%"),
        ("relay_threshold", 0, "above 0"),
        ("relay_threshold", "0,85", "such as 85%"),
        ("relay_threshold", "nan", "such as 85%"),
        ("relay_threshold", 1, "1% or 100%"),
        ("relay_providers", "claude", "codex and openai"),
        ("relay_max_messages", "many", "whole number"),
        ("relay_mode", "strict", "standard or schema-locked"),
        ("relay_ttl", 300, "s, m, h or d"),
        ("relay_ttl", "0h", "above 0"),
        ("relay_summary_url", "localhost:11434", "base URL"),
    ],
)
def test_an_error_names_the_option_the_value_and_what_is_allowed(name, written, allowed):
    with pytest.raises(SettingError, match=f"^{name} is {written}, but .*{allowed}"):
        parse_option(name, written)


def test_a_combo_overrides_only_what_it_names():
    spec = {"accounts": ["client", "b"], "relay_threshold": "80%"}
    combo = parse_combo("work", spec, {"relay_threshold": "70", "relay_ttl": "1h"})
    assert combo.accounts == ("client", "b")
    assert combo.settings == parse_settings({"relay_threshold": 80, "relay_ttl": "1h"})


@pytest.mark.parametrize(
    ("name", "spec", "cause"),
    [
        ("work", {"accounts": []}, "one or more names"),
        ("work", {"acounts": ["a"]}, "Did you mean accounts"),
        ("work", {"accounts": ["a"], "relay_threshold": 99}, "relay_threshold is 99"),
        ("work", {"accounts": ["a"], "relay_db": "x"}, "relay_db is not an option here"),
        ("default", {"accounts": ["a"]}, "is taken"),
        ("my work", {"accounts": ["a"]}, "proxy URL"),
    ],
)
def test_a_bad_combo_is_named(name, spec, cause):
    with pytest.raises(SettingError, match=f"^combo {name}: .*{cause}"):
        parse_combo(name, spec, {})
