"""The main job: a session that nears its limit is summarised, and handed to the next account."""



from tests.kit import Gate, summary, wait_until


def test_a_real_codex_session_is_handed_over(backend, relay, codex, transport):
    a, b = backend.login("a", used=88), backend.login("b")
    gate = Gate()
    backend.on_summary = summary("The parser is half done.", gate=gate)
    user = codex(relay, a)

    assert user.run("Write a parser").clean
    gate.wait()
    assert user.resume("Add tests").clean, "the turn must not wait for the summary"
    assert not relay.handoffs()
    gate.release()
    row = relay.wait_for_handoff()
    assert (row["session_id"], row["combo_name"]) == (user.thread_id, "default")
    assert (row["summary"], row["warning_threshold_pct"]) == ("The parser is half done.", 0.85)
    assert len(backend.summaries) == 1

    assert user.sign_in(b).resume("Go on").clean
    first = backend.served[-1]
    (block,) = first.blocks
    assert first.account is b
    assert "The parser is half done." in block
    assert "88% of its 5h quota" in block
    wait_until(lambda: not relay.handoffs())

    assert user.resume("And on").clean
    assert backend.served[-1].blocks == [block]
    assert {turn.transport == "ws" for turn in backend.served} == {transport == "ws"}
    assert not backend.leaks
    for line in ("Quota: ", "Summary stored", "Handoff delivered"):
        assert len(relay.log_lines(line)) == 1
