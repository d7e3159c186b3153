"""A client connection of either port: uvicorn's protocol, plus limits and disconnect detection."""

import asyncio
from typing import Any, Literal

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from dashboard.gateway.asgi import Headers
from dashboard.gateway.errors import GatewayError, GatewayFailure
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.coalescing_writer import CoalescingWriter
from dashboard.gateway.transport.connection_limiter import ConnectionLimiter

MAX_HEAD_BYTES = 32 * 1024
# A parsed header or request takes many times the memory of its bytes.
MAX_HEADER_COUNT = 256
MAX_PIPELINED_REQUESTS = 32
MIN_BODY_BYTES_PER_SECOND = 500
LINGER_SECONDS = 2

# uvicorn has no status line above 599, but the upstream can send any three digits.
STATUS_LINE.update({status: b"HTTP/1.1 %d \r\n" % status for status in range(600, 1000)})


class ClientConnection(HttpToolsProtocol):
    """Detects timeouts with a periodic check, and cancels `request_task` on a disconnect.

    A timer and a watcher task for each request would be too slow for the hot path.
    """

    target_prefixes: tuple[bytes, ...] = (b"/",)
    """The accepted starts of a request target. The gateway must not act as a forward proxy."""
    request_task: asyncio.Task[Any] | None = None
    close_reason: GatewayFailure | None = None
    cached_caller: tuple[object, Any] | None = None
    """The last request's identifying headers, secret included, and the identity built from them."""
    stalled_seconds = 0.0
    _expected_part: Literal["head", "body", ""] = "head"
    _unparsed_bytes = 0
    _active_timeout: tuple[float, GatewayFailure | None] | None = None

    def __init__(self, limiter: ConnectionLimiter, **options: Any) -> None:
        super().__init__(**options)
        self._limiter = limiter
        self.headers = []

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}
        self.writer = CoalescingWriter(transport)
        self._limiter.add_connection(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._limiter.remove_connection(self)
        self._mark_closed(GatewayFailure.CLIENT_DISCONNECTED)
        # This object is in reference cycles, so its secrets would remain until a collection.
        self.cached_caller = self.cycle = self.scope = self.parser = None  # type: ignore[assignment]
        self.headers, self.url = [], b""
        self.pipeline.clear()

    def data_received(self, data: bytes | memoryview) -> None:
        if self.close_reason:
            return
        self._unparsed_bytes += len(data)
        if not self._expected_part:
            self._expected_part, self.stalled_seconds = "head", 0
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(remaining_data=bytes(data[upgrade.args[0] :]))
        except HttpParserError:
            self._reject_request(GatewayFailure.BAD_REQUEST)
        if self._unparsed_bytes > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADER_COUNT:
            self._reject_request(GatewayFailure.HEADERS_TOO_LARGE)

    def on_headers_complete(self) -> None:
        if failure := self._validate_head():
            self._reject_request(failure)
            raise GatewayError(failure)  # Stops the parser.
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()  # Raises unless there is exactly one Host.
        self._expected_part = "body"
        self.stalled_seconds = self._unparsed_bytes = 0
        self.cycle.transport = self.writer  # type: ignore[assignment]
        self.headers = []  # Otherwise trailers would be appended to the request's headers.

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        if self.stalled_seconds:  # A body below the minimum rate only delays its timeout.
            credit_seconds = len(body) / MIN_BODY_BYTES_PER_SECOND
            self.stalled_seconds = max(self.stalled_seconds - credit_seconds, 0)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._expected_part = ""
        super().on_message_complete()
        if not self.pipeline:
            # A large body pauses reading, and a disconnect is detected only while reading.
            self.flow.resume_reading()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()  # uvicorn would also start a timer for the idle connection.

    def resume_writing(self) -> None:
        self.stalled_seconds = 0
        super().resume_writing()

    @property
    def is_reading_body(self) -> bool:
        return self._expected_part == "body"

    @property
    def is_waiting_for_client(self) -> bool:
        """Whether the connection is idle or closing, or the client has data to send or read."""
        return (
            not self._is_response_pending
            or bool(self.close_reason or self.transport.get_write_buffer_size())
            or (self.is_reading_body and not self.flow.read_paused)
        )

    @property
    def _is_response_pending(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def evict(self) -> None:
        """Abort the connection, which releases its file descriptor and buffers immediately."""
        self._mark_closed(GatewayFailure.CLIENT_TIMEOUT)
        self.transport.abort()

    def reset_stall_timer(self) -> None:
        self.stalled_seconds = 0

    def check_timeout(self, elapsed_seconds: float, timeouts: GatewayTimeouts) -> None:
        """Advance the stall timer by `elapsed_seconds`, or close the connection if it expired."""
        timeout = self._get_timeout(timeouts)
        if timeout != self._active_timeout:
            self._active_timeout, self.stalled_seconds = timeout, 0
        timeout_seconds, failure = timeout
        if self.stalled_seconds < timeout_seconds:
            self.stalled_seconds += elapsed_seconds
        elif failure:
            self.close_with_failure(failure)
        else:
            self.shutdown()

    def close_with_failure(self, failure: GatewayFailure) -> None:
        """Send `failure` and close the connection, or abort it if a response has started."""
        if self.close_reason:
            return
        self._mark_closed(failure)
        cycle = self.cycle
        is_responding = cycle and cycle.response_started and not cycle.response_complete
        if is_responding or self.pipeline or self.transport.is_closing():
            self.transport.abort()
            return
        headers, body = self._format_failure(failure)
        headers = [*headers, (b"connection", b"close")]
        self.transport.write(_serialize_head(STATUS_LINE[failure.status], headers) + body)
        # Closing with unread input would reset the connection and discard the response.
        self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def _format_failure(self, failure: GatewayFailure) -> tuple[Headers, bytes]:
        return failure.headers, failure.body

    def _get_timeout(self, timeouts: GatewayTimeouts) -> tuple[float, GatewayFailure | None]:
        """Return the timeout for the current state, and the failure to send on expiry."""
        if self.transport.get_write_buffer_size():
            return timeouts.client_write_seconds, GatewayFailure.CLIENT_TIMEOUT
        if self._expected_part == "head" and not self._is_response_pending:
            return timeouts.client_headers_seconds, GatewayFailure.CLIENT_TIMEOUT
        if self._expected_part == "body" and not self.flow.read_paused:
            return timeouts.client_body_seconds, GatewayFailure.CLIENT_TIMEOUT
        if self.request_task:
            return timeouts.upstream_read_seconds, GatewayFailure.TIMEOUT
        return timeouts.client_idle_seconds, None

    def _reject_request(self, failure: GatewayFailure) -> None:
        """Reject an invalid request. A complete request before it still gets its response."""
        if self._is_response_pending and not self.is_reading_body:
            self.flow.pause_reading()
            self.shutdown()
        else:
            self.close_with_failure(failure)

    def _decline_upgrade(self, *, remaining_data: bytes) -> None:
        """Parse the request again without the Upgrade header, at which the parser stopped."""
        version = self.parser.get_http_version().encode()
        request_line = b"%s %s HTTP/%s\r\n" % (self.parser.get_method(), self.url, version)
        headers = [header for header in self.headers if header[0] != b"upgrade"]
        self.parser, self._unparsed_bytes = HttpRequestParser(self), 0
        self.data_received(_serialize_head(request_line, headers) + remaining_data)

    def _validate_head(self) -> GatewayFailure | None:
        # `_unparsed_bytes` may include part of the body, so it is only an upper bound.
        if self._unparsed_bytes > MAX_HEAD_BYTES:
            size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            if size > MAX_HEAD_BYTES:
                return GatewayFailure.HEADERS_TOO_LARGE
        if len(self.headers) > MAX_HEADER_COUNT:
            return GatewayFailure.HEADERS_TOO_LARGE
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            return GatewayFailure.BAD_REQUEST
        if not self.url.startswith(self.target_prefixes) or self.parser.get_method() == b"CONNECT":
            return GatewayFailure.BAD_PATH
        return None

    def _mark_closed(self, failure: GatewayFailure) -> None:
        if self.close_reason:
            return
        self.close_reason = failure
        if self.cycle:
            self.cycle.disconnected = True
        if self.request_task:
            self.request_task.cancel()


def _serialize_head(start_line: bytes, headers: Headers) -> bytes:
    return start_line + b"".join(b"%s: %s\r\n" % header for header in headers) + b"\r\n"
