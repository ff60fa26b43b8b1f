"""A combo's own settings and sessions, and what a restart keeps of them."""

from tests.kit import wait_until
from tests.kit.combos import path


def test_each_combo_has_its_own_settings_and_handoffs(backend, combo, client):
    a, b = backend.login("a", used=75), backend.login("b")
    overrides = {"relay_threshold": "70%", "relay_model": "small"}
    relay = combo("client", b, overrides=overrides, relay_threshold="80%")
    in_work = client(relay, a, proxy_url=relay.combo_url("work"))
    in_default = client(relay, a, proxy_url=relay.plain_url)
    in_default.thread_id = in_work.thread_id

    def stored():
        rows = relay.handoffs()
        return {row["combo_name"]: (row["warning_threshold_pct"], row["model"]) for row in rows}

    assert in_default.resume("Write a lexer").clean
    assert in_work.resume("Write a parser").clean
    relay.wait_for_handoff()
    assert stored() == {"work": (0.7, "small")}
    a.used = 82
    assert in_default.resume("Go on").clean
    wait_until(lambda: len(stored()) == 2)

    a.spend(resets_in=86400)
    assert in_work.resume("Go on").clean
    (block,) = backend.served[-1].blocks
    assert "parser" in block
    assert "lexer" not in block
    wait_until(lambda: stored() == {"default": (0.8, "gpt-6.3-astra")}, stored)

    relay.restart()
    assert client(relay, a).run("Another task").clean
    assert len(backend.find(outcome="limit")) == 1
    a.restore()
    assert in_work.sign_in(a).resume("Go on").clean
    assert path(backend)[-3:] == ["b", "b", "b"]
    assert backend.served[-1].blocks == [block]
