"""The ASGI application: runs each request through the stages."""

import asyncio

from dashboard.gateway.asgi import Receive, Scope, Send
from dashboard.gateway.context import RequestContext
from dashboard.gateway.errors import GatewayError, GatewayFailure
from dashboard.gateway.health import HEALTH_PATHS, send_health_response
from dashboard.gateway.stages import admit, forward, record
from dashboard.gateway.stages.authenticate import authenticate_request
from dashboard.gateway.stages.authorize import authorize_request
from dashboard.gateway.stages.select_upstream import select_upstream
from dashboard.gateway.state import GatewayState
from dashboard.gateway.transport.client_connection import ClientConnection
from dashboard.gateway.transport.reloadable_server import ServerLifecycle
from dashboard.gateway.transport.upstream_client import UpstreamResponse


async def handle_request(
    state: GatewayState, lifecycle: ServerLifecycle, scope: Scope, receive: Receive, send: Send
) -> None:
    connection: ClientConnection = scope["state"]["connection"]
    if connection.close_reason:
        return
    if scope["path"] in HEALTH_PATHS:
        is_draining = lifecycle.retiring.is_set()
        await send_health_response(send, scope["path"], state, is_draining=is_draining)
        return
    context = RequestContext(state, connection, scope, receive, send)
    try:
        authenticate_request(context)
        authorize_request(context)
    except GatewayError as error:
        await _send_failure(send, error.failure)  # An invalid path is not recorded.
        return

    record.start_record(context)
    connection.request_task = asyncio.current_task()
    try:
        response = await admit.admit_request(context, _send_attempt)
        await forward.relay_response(context, response)
        return
    except GatewayError as error:
        failure = connection.close_reason or error.failure
    except asyncio.CancelledError:
        failure = connection.close_reason or GatewayFailure.STOPPING
    finally:
        connection.request_task = None
        if context.response:
            context.response.release_connection()

    if context.is_response_started:
        record.record_interruption(context, failure)
        # Only an aborted connection tells the client that the response is incomplete.
        connection.close_with_failure(failure)
    else:
        record.record_failure(context, failure)
        await _send_failure(send, failure)


async def _send_attempt(context: RequestContext) -> UpstreamResponse:
    """Run the stages that repeat each time that the request is sent upstream."""
    select_upstream(context)
    context.is_connecting = True
    upstream_connection = await context.state.upstream.acquire_connection()
    context.is_connecting, context.is_sent = False, True
    if context.tracker:
        admit.count_attempt(context, context.tracker)
    response = await forward.send_request(context, upstream_connection)
    try:
        if record.needs_response_body(context.route.template, response.status):
            await forward.read_response_prefix(context, response)
    finally:
        # Even if the body is incomplete, the status shows whether the request spent budget.
        record.record_response(context, response)
    return response


async def _send_failure(send: Send, failure: GatewayFailure) -> None:
    await send(
        {"type": "http.response.start", "status": failure.status, "headers": failure.headers}
    )
    await send({"type": "http.response.body", "body": failure.body})
