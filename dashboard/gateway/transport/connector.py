"""aiohttp's connection pool, with proxy tunnels, and modified to keep an early response.

Nodaro closes the connection after a 413, possibly during the upload. The next write then fails,
and the event loop closes the socket without reading the response that has already arrived.

aiohttp's own proxy support is not used: it builds a request object each time that a connection is
reused, and its tunnels would lose such a response.
"""

import asyncio
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ssl import SSLContext
from typing import Any

from aiohttp import ClientConnectorError, ClientError, ClientRequest, ClientTimeout, TCPConnector
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError
from yarl import URL

from dashboard.nodaro.outbound import create_tls_context, get_proxy

READ_CHUNK_BYTES = 64 * 1024


class UpstreamOrigin(ClientRequest):
    """A base URL, with the route to it and the parts that every request to it shares."""

    def __init__(self, base_url: str, loop: asyncio.AbstractEventLoop) -> None:
        url = URL(base_url)
        self.tls_context = create_tls_context() if url.scheme == "https" else None
        super().__init__("GET", url, loop=loop, ssl=self.tls_context or True)
        self.outbound_proxy = get_proxy(base_url)
        self.target_prefix = url.raw_path.rstrip("/")
        self.header_pairs = [("Host", self.headers["Host"])]
        if self.outbound_proxy and not self.tls_context:  # No tunnel: the proxy reads each request.
            self.target_prefix = f"http://{self.headers['Host']}{self.target_prefix}"
            self.header_pairs += self.outbound_proxy.headers.items()


class UpstreamHandler(ResponseHandler):
    origin: UpstreamOrigin
    connected_at: float
    request_count = 0
    has_response_bytes = False
    """Whether any bytes have arrived since the latest request was sent."""

    def data_received(self, data: bytes) -> None:
        self.has_response_bytes = True
        super().data_received(data)

    def set_exception(self, exc: Any, *causes: Any) -> None:
        """Pass a parser error to the body's reader too, which would otherwise wait forever."""
        super().set_exception(exc, *causes)
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)


class UpstreamConnector(TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(UpstreamHandler, loop=self._loop)  # type: ignore[assignment]

    async def _create_connection(  # type: ignore[override]
        self, origin: UpstreamOrigin, traces: list[Any], timeout: ClientTimeout
    ) -> ResponseHandler:
        proxy = origin.outbound_proxy
        first_hop = (
            ClientRequest("GET", URL(f"http://{proxy.address}"), loop=self._loop)
            if proxy
            else origin
        )
        tcp, handler = await self._create_direct_connection(first_hop, traces, timeout)
        if proxy and origin.tls_context:
            try:
                await _open_tunnel(handler, origin.url, proxy.headers)
                handler = self._factory()
                await self._start_tls(tcp, handler, origin.tls_context, origin.host.rstrip("."))
            except BaseException:
                tcp.abort()
                raise
            _install_draining_protocol(tcp)
        assert isinstance(handler, UpstreamHandler)
        handler.connected_at = self._loop.time()
        return handler

    async def _wrap_create_connection(  # type: ignore[override]
        self, handler_factory: Callable[[], ResponseHandler], **options: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        """Connect, then start TLS separately: the only way to access the TCP transport."""
        tls, hostname = options.pop("ssl"), options.pop("server_hostname")
        # Bytes received before the TLS handshake are unauthenticated: no handler may see them.
        protocol_factory = asyncio.Protocol if tls else handler_factory
        tcp, handler = await super()._wrap_create_connection(protocol_factory, **options)
        transport = tcp
        if tls:
            try:
                transport = await self._start_tls(tcp, handler := handler_factory(), tls, hostname)
            except OSError as error:  # ClientConnectorError makes aiohttp try the next address.
                raise ClientConnectorError(options["req"].connection_key, error) from error
        _install_draining_protocol(tcp)
        return transport, handler

    async def _start_tls(
        self, tcp: asyncio.Transport, handler: ResponseHandler, tls: SSLContext, hostname: str
    ) -> asyncio.Transport:
        if tcp.is_closing():
            raise ConnectionResetError(
                errno.ECONNRESET, "connection closed before the TLS handshake"
            )
        tls_transport = await self._loop.start_tls(tcp, handler, tls, server_hostname=hostname)
        assert tls_transport is not None
        handler.connection_made(tls_transport)
        return tls_transport


async def _open_tunnel(handler: ResponseHandler, url: URL, headers: dict[str, str]) -> None:
    """Send CONNECT for `url`. Errors omit the proxy's response, which can quote `headers`."""
    if handler.transport is None:
        raise ConnectionResetError("the proxy closed the connection")
    authority = f"{url.host_subcomponent}:{url.port}"
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    handler.set_response_params(read_until_eof=True, auto_decompress=False)
    handler.transport.write("\r\n".join([*lines, "", ""]).encode())
    try:
        head, _ = await handler.read()
    except ClientError, HttpProcessingError:
        raise ConnectionError("the proxy sent no valid response to CONNECT") from None
    if not 200 <= head.code < 300:
        raise ConnectionRefusedError(f"the proxy rejected CONNECT with status {head.code}")


def _install_draining_protocol(tcp: asyncio.Transport) -> None:
    if not tcp.is_closing():
        tcp.set_protocol(DrainingProtocol(tcp))  # type: ignore[arg-type]


class DrainingProtocol:
    """Wraps a transport's protocol, and feeds it the unread bytes before `connection_lost`."""

    def __init__(self, tcp: asyncio.Transport) -> None:
        self._protocol: Any = tcp.get_protocol()
        self._socket_fd: int = tcp.get_extra_info("socket").fileno()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    def connection_lost(self, error: Exception | None) -> None:
        if isinstance(error, ConnectionError):
            with suppress(OSError):
                while data := os.read(self._socket_fd, READ_CHUNK_BYTES):
                    self._feed_data(data)
        self._protocol.connection_lost(error)

    def _feed_data(self, data: bytes) -> None:
        if isinstance(self._protocol, ResponseHandler):
            self._protocol.data_received(data)
        else:  # The TLS protocol, which provides its own buffer.
            self._protocol.get_buffer(len(data))[: len(data)] = data
            self._protocol.buffer_updated(len(data))
