"""Stage 4: choose the base URL and the headers, credential included, for one attempt."""

from dashboard.gateway.context import RequestContext
from dashboard.gateway.errors import GatewayError, GatewayFailure
from dashboard.gateway.headers import filter_request_headers


def select_upstream(context: RequestContext) -> None:
    """Target the connected Nodaro server, and pass the caller's own credential through."""
    state = context.state
    if not (api_url := state.config.api_url):
        raise GatewayError(GatewayFailure.NOT_CONNECTED)
    state.upstream.set_base_url(api_url)
    context.upstream_headers = filter_request_headers(
        context.scope["headers"], context.headers.get(b"connection", b"")
    )
