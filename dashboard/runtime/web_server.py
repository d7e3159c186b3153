"""The HTTP server of the web process."""

from django.utils.module_loading import import_string

from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.limited_server import LimitedServer
from dashboard.gateway.transport.reloadable_server import ServerLifecycle
from dashboard.gateway.transport.web_connection import WebConnection

MAX_CONNECTIONS = 1000
WEB_TIMEOUTS = GatewayTimeouts(drain_seconds=20)


def create_web_server(
    lifecycle: ServerLifecycle | None = None, timeouts: GatewayTimeouts = WEB_TIMEOUTS
) -> LimitedServer:
    return LimitedServer(
        import_string("dashboard.asgi.application"),  # Importing it loads Django's middleware.
        timeouts,
        lifecycle,
        connection_class=WebConnection,
        max_connections=MAX_CONNECTIONS,
        date_header=True,
    )
