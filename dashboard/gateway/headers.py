"""Header filtering. Headers that are not listed here are forwarded unchanged."""

from collections.abc import Sequence

from dashboard.gateway.asgi import Headers

_HOP_BY_HOP_HEADERS = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer"
    b" transfer-encoding upgrade".split()
)
_BLOCKED_REQUEST_HEADERS = _HOP_BY_HOP_HEADERS | frozenset(
    b"host expect cookie forwarded x-real-ip".split()
)
# X-Internal-* selects Nodaro's internal authentication; a forged X-Forwarded-For evades its limits.
_BLOCKED_REQUEST_PREFIXES = (b"x-internal-", b"x-forwarded-")
_BLOCKED_RESPONSE_HEADERS = _HOP_BY_HOP_HEADERS | {b"set-cookie", b"alt-svc"}


def index_headers(headers: Headers) -> dict[bytes, bytes]:
    """Return one value per header name, resolving duplicates as Nodaro does."""
    values = dict(headers)
    if len(values) < len(headers):
        values = dict(reversed(headers))
        for list_name in values.keys() & {b"connection", b"x-forwarded-for"}:
            values[list_name] = b",".join(value for name, value in headers if name == list_name)
    return values


def filter_request_headers(headers: Headers, connection_header: bytes) -> list[tuple[str, str]]:
    """Return the client's headers that may be sent upstream."""
    blocked = _add_connection_options(_BLOCKED_REQUEST_HEADERS, connection_header)
    # The upstream client encodes headers as UTF-8, so other bytes cannot be forwarded unchanged.
    return [
        (name.decode(), value.decode(errors="replace"))
        for name, value in headers
        if name not in blocked and not name.startswith(_BLOCKED_REQUEST_PREFIXES)
    ]


def filter_response_headers(
    status: int, headers: Sequence[tuple[bytes, bytes]], connection_header: str
) -> Headers:
    """Return the upstream's headers that may be sent to the client."""
    blocked = _add_connection_options(
        _BLOCKED_RESPONSE_HEADERS, connection_header.encode(errors="replace")
    )
    if status in (204, 304):
        blocked |= {b"content-length"}  # The server would wait for a body that these never have.
    return [header for header in headers if header[0].lower() not in blocked]


def _add_connection_options(
    blocked: frozenset[bytes], connection_header: bytes
) -> frozenset[bytes]:
    """Return `blocked` plus the names that `connection_header` declares to be hop-by-hop."""
    if connection_header in (b"", b"keep-alive"):
        return blocked
    return blocked | {name.strip() for name in connection_header.lower().split(b",")}
