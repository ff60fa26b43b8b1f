"""What a user sees in mitmweb, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.user import need
from tests.kit import Status, patch, plan, say, shell, summary

PREPARED, CARRIED, DELIVERED = "📝", "📥", "🤝"
MARKUP = '<img src=x onerror="document.title=1"></request> &amp; <b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[
                "--disable-background-networking",
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
        )


class Mitmweb:
    def __init__(self, page):
        self.page = page
        self.rows = page.locator(".flow-table tbody tr:has(td)")
        self.view = page.locator(".flow-detail .contentview")

    def row(self, text):
        return self.rows.filter(has_text=text)

    def tab(self, name):
        self.page.locator(".nav-tabs").get_by_text(name, exact=True).click()

    def shows(self, *texts):
        for text in texts:
            expect(self.view).to_contain_text(text, use_inner_text=True)

    def search(self, expression):
        self.tab("Flow List")
        self.page.get_by_placeholder("Search").fill(expression)
        self.page.keyboard.press("Escape")

    def set_option(self, name, value):
        """The status of mitmweb's answer."""
        with self.page.expect_response(lambda r: r.request.method == "PUT") as answer:
            self.page.locator(f"[name={name}]").fill(value)
        return answer.value.status


@pytest.fixture
def web(browser):
    with browser.new_context() as context:
        yield Mitmweb(context.new_page())


def test_a_switch_can_be_followed_as_it_happens(web, start_relay, backend, client, transport):
    relay = start_relay(web=True)
    web.page.goto(relay.web_url)
    a, b = backend.login("a", used=40), backend.login("b", rejects="others")
    user = client(relay, a, model="gpt-5.5", commands={"make test": (2, "1 failed")})

    user.run("Write a parser")
    comment = web.rows.last.locator(".col-comment")
    expect(comment).to_contain_text("40% of 5h | a@example.test")
    expect(comment).to_contain_text(f"session {user.thread_id}")

    steps = plan({"Handle comments": "pending"})
    backend.script(steps, patch("lexer.py"), shell("make test"), say("It fails.", used=88))
    user.resume("Add a lexer")
    expect(web.row("88% of 5h")).to_have_count(1)
    web.row(PREPARED).click()
    web.shows("HANDOFF PREPARED", "From: a@example.test", "The work so far.", "Keep it small.")
    expect(web.row(PREPARED)).to_contain_text("/backend-api/codex/responses")

    a.spend()
    user.resume("Go on")
    assert user.sign_in(b).resume("Go on").clean
    assert user.resume("And on").clean
    whole = [
        *("From: a@example.test", "To: b@example.test", "hit its usage limit"),
        *("Removed: 5 encrypted items (5 reasoning)", "The work so far.", "- Write a parser"),
        *("- lexer.py", "- Handle comments", "$ make test exit code: 2", "It fails."),
    ]
    web.row(DELIVERED).click()
    web.shows("HANDOFF DELIVERED", *whole)
    expect(web.view.get_by_text("HANDOFF DELIVERED")).to_be_in_viewport()
    web.row(CARRIED).last.click()
    web.shows("HANDOFF IN THIS REQUEST", *whole)
    if transport == "ws":
        web.tab("WebSocket")
        web.shows("And on", *whole)
        expect(web.view.get_by_text("HANDOFF IN THIS REQUEST")).to_have_count(1)
    else:
        expect(web.rows.last).to_contain_text("kept block")

    # b refused the first request that held the block, for a's encrypted items.
    web.search("~marked")
    expect(web.rows.locator(".marker")).to_have_text([PREPARED, CARRIED, CARRIED, DELIVERED])
    web.search("~marker handshake")
    expect(web.rows.locator(".marker")).to_have_text([DELIVERED])


def test_an_earlier_runs_handoffs_are_listed_as_text(web, start_relay, backend, client):
    earlier = start_relay()
    a, b = backend.login("a", used=88), backend.login("b")
    backend.on_summary = summary(f"{MARKUP}\nFiles changed\n\u202eمی\u200cخواهم")
    moved = client(earlier, a)
    moved.run(f"{MARKUP} \x1b[31m")
    earlier.wait_for_log("Summary stored")
    moved.sign_in(b).resume("Go on")
    client(earlier, a).run("Another session")
    earlier.wait_for_log("Summary stored", 2)
    earlier.stop()

    web.page.goto(start_relay(web=True, home=earlier.home).web_url)
    expect(web.rows.locator(".marker")).to_have_text([DELIVERED, PREPARED])
    web.row(PREPARED).click()
    web.shows("HANDOFF PREPARED", "From: a@example.test", MARKUP)
    web.row(DELIVERED).click()
    web.shows("To: b@example.test", f"- {MARKUP} ␛[31m", "\\u202eمی\u200cخواهم")
    assert "Files changed" not in web.view.inner_text().splitlines()
    expect(web.view.locator("pre img, pre b")).to_have_count(0)


def test_options_take_effect_and_a_bad_one_is_refused(web, start_relay, backend, client):
    relay = start_relay(web=True, web_columns=["comment", "method"])
    web.page.goto(relay.web_url)
    web.tab("Options")
    web.page.get_by_text("Edit Options").click()
    assert web.set_option("relay_threshold", "50%") == 200
    assert web.set_option("relay_model", "gpt-5.5") == 200
    assert web.set_option("relay_threshold", "97%") == 400
    expect(web.page.locator(".has-error [name=relay_threshold]")).to_be_visible()
    relay.wait_for_log("relay_threshold is 97%, but summaries stop at 95%")

    backend.on_summary = Status(500, {"error": {"message": MARKUP}})
    client(relay, backend.login("a", used=60)).run("Write a parser")
    expect(web.row("summary failed: status 500")).to_contain_text(MARKUP)
    expect(web.row("summary failed")).to_contain_text("POST")
    assert backend.summaries[0].body["model"] == "gpt-5.5"
    assert relay.log_lines("past the 50% threshold")
