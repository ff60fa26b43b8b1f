"""codex-lb and OmniRoute: installed under .tools, and run with no way out but the fake backend."""

import os
import platform
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx

from tests.bench.connections import Broken
from tests.bench.targets import Target
from tests.kit import BIN, ROOT, clean_environment, free_port, wait_until

CODEX_LB, OMNIROUTE, NODE = "1.24.0", "3.7.9", "26.15.1"
FOLDER = ROOT / ".tools" / "peers"
NODE_PACKAGE = "node-linux-" + {"aarch64": "arm64"}.get(platform.machine(), "x64")
MODULES = FOLDER / "omniroute" / "node_modules"


def install(name, version, steps):
    folder, stamp = FOLDER / name, FOLDER / name / "installed"
    if not stamp.exists() or stamp.read_text() != version:
        print(f"Installing {name} {version} (needed once).", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        steps(folder)
        stamp.write_text(version)


def install_codex_lb(folder):
    uv = [BIN / "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    wanted = ["--compile-bytecode", f"codex-lb=={CODEX_LB}"]
    subprocess.run([*uv, "pip", "install", "--python", folder, *wanted], check=True)


def install_omniroute(folder):
    if not shutil.which("npm"):
        raise SystemExit("OmniRoute is installed with npm, which is not on PATH.")
    npm = ["npm", "--silent", "--no-audit", "--no-fund", "--no-package-lock", "--prefix", folder]
    wanted = [f"omniroute@{OMNIROUTE}", f"{NODE_PACKAGE}@{NODE}"]
    subprocess.run([*npm, "install", "--ignore-scripts", *wanted], check=True)
    node = MODULES / NODE_PACKAGE
    subprocess.run(
        [*npm, "rebuild", "better-sqlite3", "--build-from-source", f"--nodedir={node}"],
        env=os.environ | {"PATH": f"{node / 'bin'}{os.pathsep}{os.environ['PATH']}"},
        stdout=sys.stderr,
        check=True,
    )
    binary = "better-sqlite3/build/Release/better_sqlite3.node"
    bundled = MODULES / "omniroute/app/node_modules" / binary
    bundled.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(MODULES / binary, bundled)


class Peer(Target):
    """Clients reach a peer as its manual has it: over HTTP/1, with no TLS."""

    exact = False

    def __init__(self, provider, folder):
        super().__init__(provider)
        self.folder, self.port, self.process, self.proxy = folder, free_port(), None, None
        self.base = f"http://127.0.0.1:{self.port}"
        self.api = httpx.Client(base_url=self.base, trust_env=False, timeout=60)
        self.env = clean_environment(folder) | {"NO_PROXY": "127.0.0.1"}
        self.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), provider.proxy_url)
        self.log = folder / "log"

    def start(self):
        first = self.process is None
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid
        wait_until(self.healthy, lambda: f"{self.name}:\n{self.log.read_text()[-2000:]}", 60)
        if first:
            self.configure()

    def healthy(self):
        with suppress(httpx.TransportError):
            return self.api.get(self.health).is_success
        return False

    def call(self, method, path, **content):
        response = self.api.request(method, path, **content)
        if not response.is_success:
            raise Broken(f"{self.name}: {method} {path}: {response.status_code} {response.text}")
        return response.json()

    def stop(self):
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            self.process.kill()
            self.process.wait()


class CodexLb(Peer):
    name, health = "codex-lb", "/health/live"

    def __init__(self, provider, folder):
        install("codex-lb", CODEX_LB, install_codex_lb)
        super().__init__(provider, folder)
        self.url = f"{self.base}/backend-api/codex/responses"
        self.command = [FOLDER / "codex-lb/bin/codex-lb", "--port", str(self.port)]
        off = (
            *("TELEMETRY", "MODEL_REGISTRY", "AUTH_GUARDIAN"),
            *("RATE_LIMIT_RESET_CREDITS_REFRESH", "IMAGE_INLINE_FETCH"),
        )
        self.env |= {f"CODEX_LB_{name}_ENABLED": "false" for name in off} | {
            "SSL_CERT_FILE": str(provider.ca),
            "CODEX_LB_DATA_DIR": str(folder / "data"),
            "CODEX_LB_UPSTREAM_BASE_URL": f"{provider.tls_url}/backend-api",
            "CODEX_LB_PROXY_ACCOUNT_STREAM_LIMIT": "0",
            "CODEX_LB_PROXY_ACCOUNT_RESPONSE_CREATE_LIMIT": "0",
        }

    def takes(self, case):
        return case.state == "calm" and case.transport != "h2"

    def configure(self):
        home = self.provider.new_login().write_home(self.folder / "login")
        login = (home / "auth.json").read_bytes()
        self.call("POST", "/api/accounts/import", files={"auth_json": ("auth.json", login)})


class CodexLbOverHttp(CodexLb):
    """It talks to the provider over WebSocket by default, and is cheaper when told not to."""

    name = "codex-lb-http"

    def __init__(self, provider, folder):
        super().__init__(provider, folder)
        self.env["CODEX_LB_UPSTREAM_STREAM_TRANSPORT"] = "http"
        self.env["CODEX_LB_HTTP_RESPONSES_SESSION_BRIDGE_ENABLED"] = "false"

    def takes(self, case):
        return super().takes(case) and not case.on_socket  # The settings do not touch sockets.


class OmniRoute(Peer):
    name, health, model = "omniroute", "/api/monitoring/health", f"fake/{Target.model}"

    def __init__(self, provider, folder):
        install("omniroute", f"{OMNIROUTE} on Node {NODE}", install_omniroute)
        super().__init__(provider, folder)
        self.url = f"{self.base}/v1/responses"
        # Its launcher would listen on every interface, so its server is started directly.
        server = MODULES / "omniroute/app/server-ws.mjs"
        self.command = [MODULES / NODE_PACKAGE / "bin/node", "--max-old-space-size=4096", server]
        self.env |= {
            **{n: secrets.token_hex(32) for n in ("JWT_SECRET", "API_KEY_SECRET")},
            "INITIAL_PASSWORD": secrets.token_hex(16),
            "HOSTNAME": "127.0.0.1",
            "PORT": str(self.port),
            "DATA_DIR": str(folder / "data"),
            "APP_LOG_FILE_PATH": str(folder / "app.log"),
            "NODE_EXTRA_CA_CERTS": str(provider.ca),
            "NEXT_TELEMETRY_DISABLED": "1",
            "OMNIROUTE_ALLOW_PRIVATE_PROVIDER_URLS": "true",
            "OMNIROUTE_DISABLE_BACKGROUND_SERVICES": "true",
            "CONTEXT_LENGTH_DEFAULT": "100000000",
        }

    def takes(self, case):
        return case.state == "calm" and case.transport == "HTTP/1" and not case.zstd

    def credentials(self, account):
        return {"authorization": f"Bearer {self.key}"}

    def configure(self):
        self.call("POST", "/api/auth/login", json={"password": self.env["INITIAL_PASSWORD"]})
        queue = {"autoEnableApiKeyProviders": False}
        self.call("PATCH", "/api/resilience", json={"requestQueue": queue})
        node = {"name": "fake", "prefix": "fake", "apiType": "responses"}
        node |= {"type": "openai-compatible", "baseUrl": f"{self.provider.tls_url}/v1"}
        node = self.call("POST", "/api/provider-nodes", json=node)["node"]
        key = {"provider": node["id"], "name": "fake", "apiKey": self.provider.api_key("k").token}
        connection = self.call("POST", "/api/providers", json=key)["connection"]
        unlimited = {"connectionId": connection["id"], "enabled": False}
        self.call("POST", "/api/rate-limits", json=unlimited)
        self.key = self.call("POST", "/api/keys", json={"name": "bench"})["key"]


PEERS = {peer.name: peer for peer in (CodexLb, CodexLbOverHttp, OmniRoute)}
