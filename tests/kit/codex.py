"""The real Codex, with a home of its own and every host behind the given proxy."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from .relay import ROOT, clean_environment
from .results import Result

CODEX = ROOT / ".tools/clients/node_modules/.bin/codex"
CONFIG = """\
approval_policy = "never"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
tools.update_plan.enabled = true
"""


class Codex:
    """`via` is a relay or the backend; `proxy_url` overrides its address, as for a combo.

    model: "gpt-5.5" calls tools directly, the default from JavaScript.
    config: more lines for `config.toml`. Commands run in `work`.
    """

    def __init__(self, via, account, folder, *, proxy_url=None, model=None, config=""):
        self.home, self.work = Path(folder, "codex-home"), Path(folder, "work")
        self.work.mkdir(parents=True)
        self.via, self.proxy_url, self.model, self.thread_id = via, proxy_url, model, None
        self.sign_in(account)
        (self.home / "config.toml").write_text(CONFIG + config)

    def sign_in(self, account):
        account.write_home(self.home)
        return self

    @property
    def env(self):
        proxy = self.proxy_url or self.via.proxy_url
        return clean_environment(self.home.parent / "user") | {
            "CODEX_HOME": str(self.home),
            "CODEX_CA_CERTIFICATE": str(self.via.ca),
            "HTTPS_PROXY": proxy,
            "HTTP_PROXY": proxy,
        }

    def run(self, prompt):
        """One turn in a new thread."""
        return self._exec(prompt)

    def resume(self, prompt, thread_id=None):
        """One more turn, in a new process, in the latest thread or the given one."""
        return self._exec("resume", thread_id or self.thread_id, prompt)

    def fork(self, prompt):
        """One turn in a new thread that starts with the latest one's history."""
        return self._exec("fork", self.thread_id, prompt)

    def _exec(self, *arguments):
        model = ["-m", self.model] if self.model else []
        with subprocess.Popen(
            [CODEX, "exec", "--json", "--skip-git-repo-check", *model, *arguments],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=120)
            except BaseException:
                # npm's launcher cannot pass a SIGKILL on to the binary.
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                process.kill()
                raise
        result = read_events(stdout, stderr)
        self.thread_id = result.thread_id or self.thread_id
        return result


def read_events(stdout, stderr=""):
    """The result in the output of `codex exec --json`."""
    result = Result(events=[json.loads(line) for line in stdout.splitlines()], stderr=stderr)
    for event in result.events:
        match event:
            case {"type": "thread.started", "thread_id": thread_id}:
                result.thread_id = thread_id
            case {"type": "turn.completed"}:
                result.completed = True
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                result.messages.append(text)
            case {"type": "error", "message": text} if text.startswith("Reconnecting"):
                result.reconnects.append(text)
            case (
                {"type": "error", "message": text}
                | {"type": "turn.failed", "error": {"message": text}}
                | {"type": "item.completed", "item": {"type": "error", "message": text}}
            ) if text not in result.errors:
                result.errors.append(text)
    if not result.completed and not result.errors:
        result.errors.append(stderr)
    return result
