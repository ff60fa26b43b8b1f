"""`relay_home`: the private folder for the store, enrolled accounts and the combo secret."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def default_home() -> Path:
    chosen = os.environ.get("CONTEXT_RELAY_HOME")
    path = Path(chosen) if chosen else platformdirs.user_data_path("context-relay", False)
    return path.expanduser().absolute()


def make_private(folder: Path) -> Path:
    """Create a folder of the relay's own, or close one that exists to other users."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A sticky folder such as /tmp is everybody's, and not ours to close.
    mode = folder.stat().st_mode
    if mode & 0o077 and not mode & 0o1000:
        folder.chmod(0o700)
    return folder


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a file with mode 0600 so that a reader sees all of it or none."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def combo_secret(home: Path) -> str:
    """The password of every combo's proxy URL, made on first use."""
    path = home / "combo-secret"
    if not path.exists():
        make_private(home)
        with suppress(FileExistsError):
            write_private(path, secrets.token_hex(24).encode(), replace=False)
    secret = path.read_text("utf-8").strip()
    if not secret:
        raise ValueError(f"{path} is empty. Delete it, and a new secret will be made.")
    return secret
