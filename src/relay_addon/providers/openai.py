"""The OpenAI API, paid per token with a key."""

import re

from relay_addon.providers.base import Account, Provider, fingerprint


class OpenAI(Provider):
    name = "openai"
    host = "api.openai.com"
    hosts = re.compile(r"api\.openai\.com")
    root = "/v1"
    endpoints = ("/responses", "/responses/compact", "/chat/completions")
    bills_per_token = True

    def account(self, token: str, workspace: str = "") -> Account:
        digest = fingerprint(token)
        credentials = {"authorization": f"Bearer {token}"}
        return Account(f"key-{digest}", f"API key {digest[:6]}", self, credentials)


OPENAI = OpenAI()
