"""Runs a WSGI application in a thread pool that slow clients cannot exhaust."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from a2wsgi import WSGIMiddleware

from dashboard.gateway.asgi import Receive, Scope, Send
from dashboard.gateway.errors import GatewayFailure
from dashboard.gateway.transport.web_connection import WebConnection

WORKER_THREADS = 16
MAX_BLOCKED_RESPONSES = WORKER_THREADS // 2
MAX_BODY_BYTES = 256 * 1024


class WorkerPool:
    """An ASGI app. A request takes a worker only once its whole body has arrived.

    Django's own ASGI handler starts a thread and a database connection for every request, and
    buffers whole downloads. A thread pool reuses connections and streams responses.
    """

    def __init__(self, application: WSGIApplication) -> None:
        run_application: Any = partial(_run_while_connected, application)
        self._run_in_worker: Any = WSGIMiddleware(run_application, workers=WORKER_THREADS)
        self._blocked_connections: dict[WebConnection, None] = {}
        """The connections whose response waits for the client to read, longest wait first."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: WebConnection = scope["state"]["connection"]
        await connection.flush_write_buffer()
        body = await _read_body(connection, scope, receive)
        if body is None:
            return

        async def receive_body() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        await self._run_in_worker(
            scope, receive_body, partial(self._send_message, connection, send)
        )

    async def _send_message(
        self, connection: WebConnection, send: Send, message: dict[str, Any]
    ) -> None:
        """Send `message`. If too many responses are blocked, abort the one blocked longest."""
        blocked = self._blocked_connections
        if connection.is_write_paused and message.get("more_body") and not connection.close_reason:
            blocked[connection] = None
            if len(blocked) > MAX_BLOCKED_RESPONSES:
                oldest = next(iter(blocked))
                del blocked[oldest]
                oldest.evict()
        try:
            await send(message)
        finally:
            blocked.pop(connection, None)


async def _read_body(connection: WebConnection, scope: Scope, receive: Receive) -> bytes | None:
    """Return the request body, or None if it exceeds `MAX_BODY_BYTES` or is never completed."""
    declared_bytes = int(dict(scope["headers"]).get(b"content-length", b"").lstrip(b"0") or 0)
    body = bytearray()
    has_more = True
    while max(declared_bytes, len(body)) <= MAX_BODY_BYTES:
        if not has_more:
            return bytes(body)
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        body += message["body"]
        has_more = message["more_body"]
    connection.close_with_failure(GatewayFailure.BODY_TOO_LARGE)
    return None


def _run_while_connected(
    application: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterator[bytes]:
    """Yield the response body until the client disconnects. A submitted form is always run."""
    connection: WebConnection = environ["asgi.scope"]["state"]["connection"]
    if connection.close_reason and environ["REQUEST_METHOD"] in {"GET", "HEAD"}:
        return
    response = application(environ, start_response)
    try:
        for chunk in response:
            yield chunk
            if connection.close_reason:
                return
    finally:
        if close_response := getattr(response, "close", None):
            close_response()
