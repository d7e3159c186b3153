"""The HTTP client for Nodaro, built on aiohttp's connection pool, writer and parser.

ClientSession is not used. That layer re-quotes URLs, adds headers, follows redirects, keeps
cookies and retries a PUT on a dropped connection, and it costs a third of a request's time.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from aiohttp import ClientError, ClientTimeout
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict

from dashboard.gateway.errors import GatewayError, GatewayFailure
from dashboard.gateway.request_body import RequestBody
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.connector import UpstreamConnector, UpstreamHandler, UpstreamOrigin

logger = logging.getLogger(__name__)

# Once a request is sent, their messages can quote it, so they are not logged or chained.
TRANSPORT_ERRORS = (ClientError, HttpProcessingError, OSError)
MAX_HEADER_BYTES = 64 * 1024
DNS_CACHE_TTL_SECONDS = 10

type UpstreamConnection = Connection


class StaleConnectionError(GatewayError):
    """A reused connection closed just as the request was sent, before any response byte."""

    def __init__(self) -> None:
        super().__init__(GatewayFailure.NO_RESPONSE)


class ResponseBodyStream(Protocol):
    """The methods of a response body that the stages may use. Reads raise `TRANSPORT_ERRORS`."""

    def at_eof(self) -> bool: ...
    def read_nowait(self) -> bytes: ...
    async def readany(self) -> bytes: ...


@dataclass(slots=True)
class UpstreamResponse:
    status: int
    headers: Mapping[str, str]
    """Looked up case-insensitively."""
    raw_headers: Sequence[tuple[bytes, bytes]]
    body: ResponseBodyStream
    _connection: Connection
    _upload_task: asyncio.Task[bool] | None

    async def read_chunk(self) -> bytes:
        """Return the next part of the body. Raise `GatewayError` if the body is truncated."""
        try:
            chunk = await self.body.readany()
        except TRANSPORT_ERRORS:
            raise GatewayError(GatewayFailure.NO_RESPONSE) from None
        if (
            "content-length" not in self.headers
            and self.body.at_eof()
            and self._was_ended_by_reset()
        ):
            raise GatewayError(GatewayFailure.NO_RESPONSE)
        return chunk

    def _was_ended_by_reset(self) -> bool:
        """Return whether a body with no framing ended in a reset, which aiohttp reports as EOF."""
        protocol = self._connection.protocol
        return (
            protocol is not None
            and isinstance(protocol.exception(), OSError)
            and self.status < 400  # A reset is normal after an upload is rejected.
            and "transfer-encoding" not in self.headers
        )

    def release_connection(self) -> None:
        """Return the connection to the pool, or close it if either body is incomplete."""
        if self._upload_task and (self._upload_task.cancel() or not self._upload_task.result()):
            self._connection.close()
        self._upload_task = None
        self._connection.release()


class UpstreamClient:
    def __init__(self, timeouts: GatewayTimeouts) -> None:
        self._timeouts = timeouts
        self._connect_timeout = ClientTimeout(connect=timeouts.upstream_connect_seconds)
        self._base_url = ""
        self._is_reachable = True

    def open_pool(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool = UpstreamConnector(
            limit=0,
            keepalive_timeout=self._timeouts.upstream_idle_seconds,
            ttl_dns_cache=min(DNS_CACHE_TTL_SECONDS, self._timeouts.upstream_max_age_seconds),
        )

    async def close_pool(self) -> None:
        await self._pool.close()

    def set_base_url(self, base_url: str) -> None:
        if base_url != self._base_url:
            self._origin = UpstreamOrigin(base_url, self._loop)
            self._base_url = base_url

    async def send_request(
        self,
        connection: UpstreamConnection,
        method: str,
        target: str,
        header_pairs: list[tuple[str, str]],
        body: RequestBody,
    ) -> UpstreamResponse:
        """Send the request once, and return as soon as the response headers have arrived."""
        protocol, upload_task, sent_at = connection.protocol, None, self._loop.time()
        assert isinstance(protocol, UpstreamHandler)
        # Not `self._origin`, which may have changed since the connection was acquired.
        start_line = f"{method} {protocol.origin.target_prefix}{target} HTTP/1.1"
        headers = CIMultiDict([*protocol.origin.header_pairs, *header_pairs])
        protocol.request_count += 1
        protocol.has_response_bytes = False
        try:
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                max_field_size=MAX_HEADER_BYTES,
            )
            writer = StreamWriter(protocol, self._loop)
            if body and "content-length" not in headers:
                _set_body_framing(body, headers, writer)
            await writer.write_headers(start_line, headers)
            # Nodaro may respond before it has read the body, so do not wait for the upload.
            if isinstance(body, bytes):
                await writer.write(body, drain=False)
            else:
                upload_task = asyncio.create_task(_upload_body(writer, body))
            head, content = await protocol.read()
            while head.code < 200:
                if head.code < 100 or head.code == 101:  # No final response can follow these.
                    raise GatewayError(GatewayFailure.NO_RESPONSE)
                head, content = await protocol.read()
            if head.code == 407 and protocol.origin.outbound_proxy:
                # Its body can quote the proxy's credentials, so the client must not receive it.
                self._log_unreachable("the proxy rejected the request with status 407")
                raise GatewayError(GatewayFailure.UNREACHABLE)
        except BaseException as error:
            if upload_task:
                upload_task.cancel()
            connection.close()
            if not isinstance(error, TRANSPORT_ERRORS):
                raise
            if (
                protocol.request_count > 1
                and not protocol.has_response_bytes
                and self._loop.time() - sent_at < self._timeouts.upstream_retry_seconds
            ):
                raise StaleConnectionError from None
            raise GatewayError(GatewayFailure.NO_RESPONSE) from None
        self._is_reachable = True
        return UpstreamResponse(
            head.code, head.headers, head.raw_headers, content, connection, upload_task
        )

    async def acquire_connection(self, *, allow_reuse: bool = True) -> UpstreamConnection:
        """Return a connection whose TLS handshake is complete, to pass to `send_request`."""
        max_age_seconds = self._timeouts.upstream_max_age_seconds if allow_reuse else 0
        origin = self._origin
        while True:
            try:
                connection = await self._pool.connect(origin, [], self._connect_timeout)
            except TRANSPORT_ERRORS as error:
                self._log_unreachable(str(error) or "timed out")
                raise GatewayError(GatewayFailure.UNREACHABLE) from None
            protocol = connection.protocol
            assert isinstance(protocol, UpstreamHandler)
            age_seconds = self._loop.time() - protocol.connected_at
            if age_seconds < max_age_seconds or not protocol.request_count:
                protocol.origin = origin
                return connection
            connection.close()

    def _log_unreachable(self, reason: str) -> None:
        """Log only the first failure since the last response."""
        if self._is_reachable:
            proxy = self._origin.outbound_proxy
            route = f" through the proxy {proxy.address}" if proxy else ""
            logger.warning("Cannot connect to Nodaro%s: %s", route, reason)
        self._is_reachable = False


def _set_body_framing(body: RequestBody, headers: CIMultiDict[str], writer: StreamWriter) -> None:
    if isinstance(body, bytes):
        headers["content-length"] = str(len(body))
    else:
        headers["transfer-encoding"] = "chunked"
        writer.enable_chunking()


async def _upload_body(writer: StreamWriter, body: AsyncIterator[bytes]) -> bool:
    """Write `body`, and return whether all of it was sent."""
    with suppress(GatewayError, *TRANSPORT_ERRORS):
        async for chunk in body:
            await writer.write(chunk)
        await writer.write_eof()
        return True
    return False
