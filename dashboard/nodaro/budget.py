"""The per-token budget: which requests count against it, and which responses are exempt."""

import re

RUN_ROUTE = "/v1/api/run"
LIST_ROUTE = "/v1/api/workflows"
COUNTED_ROUTES = frozenset({("POST", RUN_ROUTE), ("GET", LIST_ROUTE), ("HEAD", LIST_ROUTE)})

_UNCOUNTED_STATUSES = frozenset({401, 413, 415})
_UNCOUNTED_403_CODES = frozenset({"access_blocked", "not_a_member", "member_suspended"})
_AMBIGUOUS_RUN_RESPONSES = frozenset({(400, "validation_error"), (404, "not_found")})
_EFFECTIVE_LIMIT_PATTERN = re.compile(r"Max ([0-9]{1,4}) per minute")


def is_counted(method: str, route: str) -> bool:
    """Return whether a request to `route` spends budget, subject to `is_uncounted_response`."""
    return (method, route) in COUNTED_ROUTES


def is_uncounted_response(status: int, code: str, message: str) -> bool:
    """Return whether Nodaro sent this response before its budget check. Unknown ones count."""
    if status in (400, 403, 404, 409) and "workspace" in code:
        return True
    if status == 400:
        # The web framework rejects an unparsable body, and its errors have no code.
        return code in ("validation_error", "")
    if status == 403:
        # Old servers check scope after the budget. New ones check it first, with this message.
        return code in _UNCOUNTED_403_CODES or message.startswith("This API key is limited")
    return status in _UNCOUNTED_STATUSES


def is_ambiguous_response(route: str, status: int | None, code: str) -> bool:
    """Return whether Nodaro sends this response both before and after its budget check.

    `is_uncounted_response` then gives the usual case, and only a later 429 shows which it was.
    """
    return route == RUN_ROUTE and (status, code) in _AMBIGUOUS_RUN_RESPONSES


def parse_effective_limit(message: str) -> int | None:
    """Return N from a 429's "Max N per minute". It can lag behind the token's saved limit."""
    match = _EFFECTIVE_LIMIT_PATTERN.search(message)
    return int(match[1]) if match else None
