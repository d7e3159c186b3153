"""Stage 2: decide whether the request's path may be forwarded."""

import re

from dashboard.gateway.context import RequestContext
from dashboard.gateway.errors import GatewayError, GatewayFailure

# Matched against the decoded path. Some servers treat a backslash as a slash, or drop ";…".
_DOT_SEGMENT_PATTERN = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")


def authorize_request(context: RequestContext) -> None:
    """Raise `GatewayError` unless the path is under /v1/ and has no dot segment."""
    if not context.raw_path.startswith("/v1/"):
        raise GatewayError(GatewayFailure.NOT_FOUND)
    if _DOT_SEGMENT_PATTERN.search(context.scope["path"]):
        raise GatewayError(GatewayFailure.BAD_PATH)
