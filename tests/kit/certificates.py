"""The fake provider's CA and mitmproxy's, each made once per process."""

import atexit
import functools
import shutil
import ssl
import tempfile
from pathlib import Path

import trustme

UNRELATED_HOST = "unrelated.example"
HOSTS = (
    *("chatgpt.com", "*.chatgpt.com", "api.openai.com", "auth.openai.com"),
    *(UNRELATED_HOST, "127.0.0.1"),
)


def _folder():
    folder = Path(tempfile.mkdtemp(prefix="relay-test-ca-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def provider_folder():
    """Holds `ca.pem` and `server.pem`."""
    folder, authority = _folder(), trustme.CA(organization_name="Fake provider")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    leaf = authority.issue_cert(*HOSTS)
    leaf.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder


@functools.cache
def mitmproxy_folder():
    from mitmproxy.certs import CertStore  # Slow to import, and the backend does without.

    folder = _folder()
    CertStore.from_store(folder, "mitmproxy", 2048)
    return folder


def trusting(ca):
    """A new context each time, since HTTP clients set their ALPN protocols on it."""
    return ssl.create_default_context(cafile=ca)
