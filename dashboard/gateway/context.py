"""The per-request state that the stages read and write."""

from typing import NamedTuple

from dashboard.gateway.asgi import Receive, Scope, Send
from dashboard.gateway.budgets import BudgetTracker
from dashboard.gateway.headers import index_headers
from dashboard.gateway.request_body import RequestBody
from dashboard.gateway.state import GatewayState
from dashboard.gateway.transport.client_connection import ClientConnection
from dashboard.gateway.transport.upstream_client import UpstreamResponse
from dashboard.nodaro.routes import match_route
from dashboard.traffic.records import RequestRecord


class CallerIdentity(NamedTuple):
    """The sender of a request. It contains no secret, so it is safe to store."""

    credential: str
    """The credential's fingerprint, or empty if the request has none."""
    prefix: str
    """The credential's first characters, or empty unless it is a personal token."""
    address: str
    client: str


class RequestContext:
    # Set by authenticate.
    caller: CallerIdentity
    # Set by admit.
    body: RequestBody = b""
    tracker: BudgetTracker | None = None
    """None unless the request spends budget."""
    retry_after_seconds: int | None = None
    """A Retry-After header to add to the response."""
    # Set by select_upstream.
    upstream_headers: list[tuple[str, str]]
    # Set by forward.
    is_connecting = False
    is_sent = False
    """Whether the current attempt has been written to an upstream connection."""
    response: UpstreamResponse | None = None
    response_prefix = b""
    """The part of the response body that has been read for the record stage."""
    is_response_started = False
    # Set by record, once for each attempt.
    record: RequestRecord
    monotonic_sent_at: float

    def __init__(
        self,
        state: GatewayState,
        connection: ClientConnection,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self.state = state
        self.connection = connection
        self.scope = scope
        self.receive = receive
        self.send = send
        self.method: str = scope["method"]
        self.raw_path: str = scope["raw_path"].decode()
        self.route = match_route(self.raw_path, self.method)
        self.headers = headers = index_headers(scope["headers"])
        self.has_body = b"content-length" in headers or b"transfer-encoding" in headers
