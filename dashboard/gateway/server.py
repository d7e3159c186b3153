"""The entry point of the gateway process."""

import gc
import socket
from functools import partial

from django.db import connection

from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.gateway.app import handle_request
from dashboard.gateway.state import GatewayState
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.http_server import GatewayServer
from dashboard.gateway.transport.reloadable_server import ServerLifecycle
from dashboard.gateway.transport.upstream_client import UpstreamClient


def create_server(
    timeouts: GatewayTimeouts, lifecycle: ServerLifecycle
) -> tuple[GatewayServer, GatewayState]:
    """Return a server that is ready to run, and its state, with the configuration loaded."""
    state = GatewayState(fingerprint=load_fingerprint_function(), upstream=UpstreamClient(timeouts))
    state.config.reload_config()
    app = partial(handle_request, state, lifecycle)
    return GatewayServer(app, state, timeouts, lifecycle), state


def serve(listener: socket.socket, lifecycle: ServerLifecycle) -> None:
    """Run the gateway on `listener` until it is retired or receives a stop signal."""
    server, _ = create_server(GatewayTimeouts(), lifecycle)
    connection.close()
    # Requests create few cycles, so frequent collections would only scan Django's objects.
    gc.freeze()
    gc.set_threshold(10_000)
    server.run([listener])
