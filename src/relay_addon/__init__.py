"""Context Relay: hands a Codex session from one of your accounts to another."""
