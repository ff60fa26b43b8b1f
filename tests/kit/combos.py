"""A relay with one combo, named work."""

import json

from relay_addon.home import combo_secret
from relay_addon.routing import enrolment


def auth_file(relay, account):
    return relay.home / "logins" / account.name / "auth.json"


def start_combo(make_relay, accounts, *, overrides=None, key_model="", **how):
    """Enrols each account that is not yet. `plain_url` is the relay's address with no combo."""
    names = [getattr(account, "name", account) for account in accounts]
    conf = json.dumps({"relay_combos": {"work": {"accounts": names, **(overrides or {})}}})
    relay = make_relay(conf=conf, **how)
    for name, account in zip(names, accounts, strict=True):
        if name == "client" or enrolment.find(relay.home, name):
            continue
        if account.is_key:
            enrolment.add_key(relay.home, name, account.token, key_model)
        else:
            home = account.write_home(auth_file(relay, account).parent, note="not the relay's")
            enrolment.add_login(relay.home, name, home)
    relay.secret, relay.plain_url = combo_secret(relay.home), relay.proxy_url
    relay.proxy_url = relay.plain_url.replace("//", f"//work:{relay.secret}@")
    return relay.start()


def path(backend):
    """The names of the accounts that served the turns, in order."""
    return [request.account.name for request in backend.served]
