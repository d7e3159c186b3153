"""Decompresses the start of a response body with aiohttp's codecs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import compression_utils as codecs

_DECOMPRESSORS: dict[str, Callable[[], codecs.DecompressionBaseHandler]] = {
    "gzip": partial(codecs.ZLibDecompressor, "gzip"),
    "deflate": codecs.ZLibDecompressor,
    "br": codecs.BrotliDecompressor,
    "zstd": codecs.ZSTDDecompressor,
}


def decompress_prefix(data: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return up to `max_bytes` of decompressed `data`, or `data` if it cannot be decompressed."""
    if create_decompressor := _DECOMPRESSORS.get(encoding):
        # Each codec raises its own exception type, and none of them may fail the request.
        with suppress(Exception):
            return create_decompressor().decompress_sync(data, max_bytes)
    return data
