"""The gateway's timeouts. None of them limits the total duration of an active stream.

The `client_` timeouts apply to the web port too.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class GatewayTimeouts:
    client_headers_seconds: float = 10
    client_body_seconds: float = 30
    client_write_seconds: float = 120
    # Above a load balancer's usual 60 s, so that it never reuses a closing connection.
    client_idle_seconds: float = 75
    upstream_connect_seconds: float = 10
    # A run with ?wait=true may send no bytes for 600 s.
    upstream_read_seconds: float = 630
    # Below Nodaro's keep-alive of 72 s, since a POST on a closing connection is not retried.
    upstream_idle_seconds: float = 30
    # An older connection takes no further request, so that a DNS change is followed.
    upstream_max_age_seconds: float = 60
    # A connection that is lost later than this after a request was not already closing.
    upstream_retry_seconds: float = 5
    drain_seconds: int = 25
