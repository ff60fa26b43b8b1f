"""The real opencode, with a home of its own and every host behind the given proxy."""

import json
import subprocess
import time
from pathlib import Path

from .relay import ROOT, clean_environment
from .results import Result

OPENCODE = min((ROOT / ".tools/clients/node_modules").glob("opencode-*/bin/opencode"), default=None)
SWITCHED_OFF = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")


class Opencode:
    """`variables` send it through a relay. Its tools run in `work`."""

    def __init__(self, variables, account, folder, *, model="gpt-5.5"):
        self.home, self.work = Path(folder, "user"), Path(folder, "work")
        self.work.mkdir(parents=True)
        self.model, self.thread_id = model, None
        config = {"permission": "allow", "snapshot": False, "lsp": False, "formatter": False}
        self.env = clean_environment(self.home) | variables
        self.env |= {f"OPENCODE_DISABLE_{name}": "true" for name in SWITCHED_OFF}
        self.env |= {
            "HTTP_PROXY": variables["HTTPS_PROXY"],
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            # It would install its plugin kit from npm.
            "npm_config_offline": "true",
        }
        self.sign_in(account)

    def sign_in(self, account):
        login = {
            "type": "oauth",
            "access": account.token,
            "refresh": account.refresh_token,
            "expires": int(time.time() + 86400) * 1000,
            "accountId": account.workspace,
        }
        key = {"type": "api", "key": account.token}
        file = self.home / ".local/share/opencode/auth.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"openai": key if account.is_key else login}))
        return self

    def run(self, prompt):
        """One turn in a new session."""
        return self._run(prompt)

    def resume(self, prompt):
        return self._run(prompt, "--session", self.thread_id)

    def _run(self, prompt, *arguments):
        done = subprocess.run(
            [OPENCODE, "run", "--format", "json", "--model", f"openai/{self.model}", *arguments],
            cwd=self.work,
            env=self.env,
            input=prompt,
            capture_output=True,
            text=True,
            timeout=240,
        )
        events = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.thread_id = events[0]["sessionID"] if events else self.thread_id
        return Result(
            thread_id=self.thread_id,
            completed=done.returncode == 0 and bool(events),
            messages=[event["part"]["text"] for event in events if event["type"] == "text"],
            errors=[str(event["error"]) for event in events if event["type"] == "error"],
            events=events,
            stderr=done.stderr,
        )
