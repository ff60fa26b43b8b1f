"""Relays with combos."""

import json
import shutil

from relay_addon.home import combo_secret
from relay_addon.routing import enrolment

from .clock import Clock
from .relay import Relay


def auth_file(relay, account):
    return relay.home / "logins" / account.name / "auth.json"


def start_combo(make_relay, accounts, *, overrides=None, key_model="", **how):
    """One combo, named work. `plain_url` is the relay's address with no combo."""
    conf = json.dumps(
        {"relay_combos": {"work": {"accounts": _names(accounts), **(overrides or {})}}}
    )
    relay = make_relay(conf=conf, **how)
    relay.plain_url = relay.proxy_url
    _use(relay, "work", accounts, key_model)
    return relay.start()


class SharedRelay(Relay):
    """Serves many tests, since a start costs more than most of them. `log` is the current test's.

    Each of `combos` is a list of account names with dashes between them, as in "client-b".
    """

    def __init__(self, backend, folder, combos):
        self.clock, self._skipped = Clock(folder / "clock"), 0
        lists = {name: {"accounts": name.split("-")} for name in combos}
        conf = json.dumps({"relay_combos": lists})
        super().__init__(backend, folder, conf=conf, script=self.clock.script)
        self.plain_url = self.proxy_url
        for name in {name for combo in combos for name in combo.split("-")} - {"client"}:
            enrolment.add_key(self.home, name, f"placeholder-{name}")

    @property
    def log(self):
        return super().log[self._skipped :]

    def reset(self):
        self.backend.reset()
        self.clock.advance(-self.clock.offset)
        self._skipped += len(self.log)
        for folder in ("accounts", "logins"):
            shutil.rmtree(self.home / folder, ignore_errors=True)

    def combo(self, *accounts, key_model=""):
        _use(self, "-".join(_names(accounts)), accounts, key_model)
        return self


def path(backend):
    """The names of the accounts that served the turns, in order."""
    return [request.account.name for request in backend.served]


def _names(accounts):
    return [getattr(account, "name", account) for account in accounts]


def _use(relay, combo, accounts, key_model):
    """Enrol each account that is not yet, and make `proxy_url` pick the combo."""
    for name, account in zip(_names(accounts), accounts, strict=True):
        if name == "client" or enrolment.find(relay.home, name):
            continue
        if account.is_key:
            enrolment.add_key(relay.home, name, account.token, key_model)
        else:
            home = account.write_home(auth_file(relay, account).parent, note="not the relay's")
            enrolment.add_login(relay.home, name, home)
    relay.secret = combo_secret(relay.home)
    relay.proxy_url = relay.plain_url.replace("//", f"//{combo}:{relay.secret}@")
