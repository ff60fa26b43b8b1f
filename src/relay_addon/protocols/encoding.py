"""A request body's content encoding, within a limit."""

import sys
import zlib

from relay_addon.journal import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY = 128 * 2**20
_TOO_LARGE = f"its body is larger than the relay's limit of {MAX_BODY // 2**20} MB"
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def unpack(data: bytes, encoding: str) -> bytes:
    if encoding not in ("", "identity"):
        try:
            data = _decompress(data, encoding)
        except (zstd.ZstdError, zlib.error):
            raise Unreadable(f"its body is not valid {encoding}") from None
    if len(data) > MAX_BODY:
        raise Unreadable(_TOO_LARGE)
    return data


def _decompress(data: bytes, encoding: str) -> bytes:
    if encoding not in ("zstd", "gzip", "deflate"):
        raise Unreadable(f"the relay does not read the content encoding {encoding[:20]}")
    if encoding == "zstd" and (zstd.get_frame_info(data).decompressed_size or 0) > MAX_BODY:
        raise Unreadable(_TOO_LARGE)
    stream = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_ZLIB_OR_GZIP)
    plain = stream.decompress(data, MAX_BODY + 1)
    if len(plain) <= MAX_BODY and (not stream.eof or stream.unused_data):
        raise Unreadable(f"its {encoding} body is cut short, or has more after its end")
    return plain


def pack_zstd(data: bytes) -> bytes:
    return zstd.compress(data, level=1)
