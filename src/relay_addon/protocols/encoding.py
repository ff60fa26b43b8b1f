"""A request body's content encoding, within a limit."""

import zlib
from collections.abc import Iterator
from compression import zstd

from relay_addon.journal import Unreadable

MAX_BODY = 128 * 2**20
_TOO_LARGE = f"its body is larger than the relay's limit of {MAX_BODY // 2**20} MB"
_PIECE = 8 * 2**20
_PLAIN = ("", "identity")
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def check_outline(data: bytes, encoding: str) -> None:
    """Finds what is plainly wrong with a JSON body from its ends, or from zstd's block headers."""
    if encoding == "zstd":
        _check_frame(data)
    elif encoding in _PLAIN:
        if len(data) > MAX_BODY:
            raise Unreadable(_TOO_LARGE)
        if not data:
            raise Unreadable("its body is empty")
        if data[:64].lstrip()[:1] not in b"{" or data[-64:].rstrip()[-1:] not in b"}":
            raise Unreadable("its body is cut short, or is not a JSON object")


def _check_frame(data: bytes) -> None:
    try:
        declared, length = zstd.get_frame_info(data).decompressed_size, zstd.get_frame_size(data)
    except zstd.ZstdError:
        raise Unreadable("its body is cut short, or is not valid zstd") from None
    if (declared or 0) > MAX_BODY:
        raise Unreadable(_TOO_LARGE)
    if length < len(data):
        raise Unreadable("its zstd body has more after its end")


def unpack(data: bytes, encoding: str) -> bytes:
    if encoding in _PLAIN:
        if len(data) > MAX_BODY:
            raise Unreadable(_TOO_LARGE)
        return data
    if encoding == "zstd":
        _check_frame(data)
    elif encoding not in ("gzip", "deflate"):
        raise Unreadable(f"the relay does not read the content encoding {encoding[:20]}")
    # A body of more than one piece is measured before it is kept, so a bomb is never held.
    size = 0
    for piece in _pieces(data, encoding):
        size += len(piece)
        if size > MAX_BODY:
            raise Unreadable(_TOO_LARGE)
    return piece if size == len(piece) else b"".join(_pieces(data, encoding))


def _pieces(data: bytes, encoding: str) -> Iterator[bytes]:
    stream = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_ZLIB_OR_GZIP)
    while not stream.eof:
        try:
            piece = stream.decompress(data, _PIECE)
        except zstd.ZstdError, zlib.error:
            raise Unreadable(f"its body is not valid {encoding}") from None
        if stream.unused_data or not (piece or stream.eof):
            raise Unreadable(f"its {encoding} body is cut short, or has more after its end")
        yield piece
        # zstd keeps the input that it has not used; zlib hands it back.
        data = getattr(stream, "unconsumed_tail", b"")


def pack_zstd(data: bytes) -> bytes:
    return zstd.compress(data, level=1)
