"""Stage 5: send the request upstream, and relay the response to the client."""

from dashboard.gateway.context import RequestContext
from dashboard.gateway.errors import GatewayError, GatewayFailure
from dashboard.gateway.headers import filter_response_headers
from dashboard.gateway.stages.record import MAX_INSPECTED_BYTES, finish_record
from dashboard.gateway.transport.upstream_client import (
    TRANSPORT_ERRORS,
    StaleConnectionError,
    UpstreamConnection,
    UpstreamResponse,
)

RETRIED_METHODS = frozenset({"GET", "HEAD"})


async def send_request(context: RequestContext, connection: UpstreamConnection) -> UpstreamResponse:
    """Send one attempt, and return as soon as the response headers have arrived.

    A GET or HEAD that meets a closing connection is sent once more, on a new connection. A server
    discards a request on a connection that it is closing, so the two are one attempt.
    """
    upstream, target = context.state.upstream, context.raw_path
    if query := context.scope["query_string"]:
        target = f"{target}?{query.decode(errors='replace')}"
    context.connection.reset_stall_timer()
    method, headers, body = context.method, context.upstream_headers, context.body
    try:
        response = await upstream.send_request(connection, method, target, headers, body)
    except StaleConnectionError as error:
        if method not in RETRIED_METHODS or not isinstance(body, bytes):
            raise
        try:
            connection = await upstream.acquire_connection(allow_reuse=False)
        except GatewayError:
            raise error from None  # UNREACHABLE would claim that the request was not sent.
        response = await upstream.send_request(connection, method, target, headers, body)
    except GatewayError as error:
        if error.failure is GatewayFailure.UNREACHABLE:  # The proxy did not forward the request.
            context.record.counted = False
        raise
    context.response = response
    return response


async def read_response_prefix(context: RequestContext, response: UpstreamResponse) -> None:
    """Read as much of the body as the record stage inspects."""
    while len(context.response_prefix) < MAX_INSPECTED_BYTES and not response.body.at_eof():
        context.response_prefix += await response.read_chunk()


async def relay_response(context: RequestContext, response: UpstreamResponse) -> None:
    """Stream `response` to the client, with its body unmodified."""
    send, body, status = context.send, response.body, response.status
    headers = filter_response_headers(
        status, response.raw_headers, response.headers.get("connection", "")
    )
    if context.retry_after_seconds is not None:
        headers.append((b"retry-after", b"%d" % context.retry_after_seconds))
    try:
        chunk = context.response_prefix or body.read_nowait()
        context.is_response_started, has_more = True, not body.at_eof()
        finish_record(context, body_pending=has_more)
        if chunk:
            context.connection.writer.defer_next_write()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        while has_more:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            context.connection.reset_stall_timer()
            chunk = await response.read_chunk()
            has_more = not body.at_eof()
        if context.record.body_pending:
            finish_record(context, body_pending=False)
        await send({"type": "http.response.body", "body": chunk})
    except (*TRANSPORT_ERRORS, RuntimeError):  # uvicorn raises the last for an invalid response.
        raise GatewayError(GatewayFailure.NO_RESPONSE) from None
