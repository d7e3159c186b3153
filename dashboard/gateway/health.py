"""The gateway's health checks. They use no database and are not recorded."""

from dashboard.gateway.asgi import Send
from dashboard.gateway.state import GatewayState

LIVENESS_PATH = "/healthz"
HEALTH_PATHS = frozenset({LIVENESS_PATH, "/readyz"})


async def send_health_response(
    send: Send, path: str, state: GatewayState, *, is_draining: bool
) -> None:
    if path == LIVENESS_PATH:
        status, body = 200, b"ok\n"
    elif is_draining:
        status, body = 503, b"draining\n"
    elif not state.config.api_url:
        status, body = 503, b"not connected to Nodaro\n"
    else:
        status, body = 200, b"ok\n"
    headers = [
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
        (b"cache-control", b"no-store"),
    ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
