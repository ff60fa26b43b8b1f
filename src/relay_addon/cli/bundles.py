"""CA bundles, so that trusting one more CA never means trusting the others no longer."""

import hashlib
import re
from pathlib import Path
lazy import ssl

lazy import certifi

from relay_addon.home import make_private, write_private
from relay_addon.presence import CA_FILE

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def certificates(path: str | None) -> list[bytes]:
    if not path or not Path(path).is_file():
        return []
    return _CERTIFICATE.findall(Path(path).read_bytes())


def bundle(home: Path, main: str, *others: str | None) -> str:
    """A file with the certificates of all these: `main` itself if the others add none."""
    own = dict.fromkeys(certificates(main))
    merged = own | dict.fromkeys(found for path in others for found in certificates(path))
    if merged == own:
        return main
    content = b"\n".join([*merged, b""])
    # Named by content, so that one shell's bundle never changes under another.
    path = home / "bundles" / f"{hashlib.sha256(content).hexdigest()[:16]}.pem"
    if not path.exists():
        make_private(make_private(home) / "bundles")
        write_private(path, content)
    return str(path)


def is_relays(home: Path, path: str | None) -> bool:
    """Whether `env` or the relay's greeting is where this path came from."""
    return bool(path and (Path(path).name == CA_FILE or Path(path).parent == home / "bundles"))


def roots() -> str:
    """The file of roots in use: `SSL_CERT_FILE`, else the system's, else certifi's."""
    return ssl.get_default_verify_paths().cafile or certifi.where()
