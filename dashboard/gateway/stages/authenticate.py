"""Stage 1: identify the caller. Nodaro, not the gateway, validates a token."""

import re
from collections.abc import Callable

from django.conf import settings

from dashboard.core.proxies import get_client_ip
from dashboard.gateway.context import CallerIdentity, RequestContext
from dashboard.traffic.records import PREFIX_LENGTH

MAX_CLIENT_NAME_LENGTH = 64

_PERSONAL_TOKEN_PATTERN = re.compile(rb"ndr_[0-9a-f]{64}")
# A token, a URL, or any word long enough to be a key.
_POSSIBLE_SECRET_PATTERN = re.compile(r"ndr_\S*|://\S+|[\w+=%-]{24,}|(?=[\w-]{0,24}\d)[\w-]{16,}")


def authenticate_request(context: RequestContext) -> None:
    """Set `context.caller`. The cache holds the secret, so it belongs to the connection."""
    headers, connection = context.headers, context.connection
    header_values = (
        headers.get(b"x-forwarded-for", b""),
        headers.get(b"authorization", b""),
        headers.get(b"x-nodaro-client") or headers.get(b"user-agent", b""),
    )
    cached = connection.cached_caller
    if cached is None or cached[0] != header_values:
        peer = context.scope["client"]
        caller = identify_caller(context.state.fingerprint, peer[0] if peer else "", *header_values)
        cached = connection.cached_caller = (header_values, caller)
    context.caller = cached[1]


def identify_caller(
    fingerprint: Callable[[bytes], str],
    peer_address: str,
    forwarded_for: bytes,
    authorization: bytes,
    client_header: bytes,
) -> CallerIdentity:
    """Build a caller's identity from its peer address and raw header values."""
    secret = authorization.removeprefix(b"Bearer ")
    if secret:
        client_header = client_header.replace(secret, "…".encode())
    proxy_chain = forwarded_for.decode("latin-1")
    return CallerIdentity(
        credential=fingerprint(secret) if secret else "",
        prefix=secret[:PREFIX_LENGTH].decode() if _PERSONAL_TOKEN_PATTERN.fullmatch(secret) else "",
        address=get_client_ip(peer_address, proxy_chain, settings.TRUSTED_PROXIES),
        client=sanitize_client_name(client_header),
    )


def sanitize_client_name(header: bytes) -> str:
    """Return `header` as short printable text, with possible secrets masked."""
    # Truncate after masking: a truncated secret would be too short to match the pattern.
    text = _POSSIBLE_SECRET_PATTERN.sub("…", header[:1024].decode(errors="replace"))
    return "".join(filter(str.isprintable, text[:MAX_CLIENT_NAME_LENGTH]))
