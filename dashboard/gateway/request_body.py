"""Reads a request body from the client, into memory or as a stream."""

from collections.abc import AsyncIterator

from dashboard.gateway.asgi import Receive
from dashboard.gateway.errors import GatewayError, GatewayFailure

type RequestBody = bytes | AsyncIterator[bytes]


async def read_body(receive: Receive, *, max_buffered_bytes: int) -> RequestBody:
    """Return the body as bytes, or as a stream if it continues past `max_buffered_bytes`."""
    first_chunk, has_more = await _receive_chunk(receive)
    if not has_more:
        return first_chunk
    buffer = bytearray(first_chunk)
    while has_more and len(buffer) <= max_buffered_bytes:
        chunk, has_more = await _receive_chunk(receive)
        buffer += chunk
    return _stream_body(bytes(buffer), receive) if has_more else bytes(buffer)


async def _stream_body(chunk: bytes, receive: Receive) -> AsyncIterator[bytes]:
    yield chunk
    has_more = True
    while has_more:
        chunk, has_more = await _receive_chunk(receive)
        yield chunk


async def _receive_chunk(receive: Receive) -> tuple[bytes, bool]:
    message = await receive()
    if message["type"] == "http.disconnect":
        # Ending the stream instead would forward a truncated upload as a complete one.
        raise GatewayError(GatewayFailure.CLIENT_DISCONNECTED)
    return message["body"], message["more_body"]
