"""Nodaro's batch and page sizes, for the Limits page."""

from typing import NamedTuple

from dashboard.nodaro.error_texts import gettext_noop


class SizeLimit(NamedTuple):
    routes: tuple[str, ...]
    maximum: int
    name: str
    default: int | None = None


_IDS = gettext_noop("IDs per request")
_ROWS = gettext_noop("Rows per page")

SIZE_LIMITS = (
    SizeLimit(("GET /v1/jobs/status", "POST /v1/jobs/batch-status"), 100, _IDS),
    SizeLimit(("POST /v1/credits/model-costs",), 5000, _IDS),
    SizeLimit(("GET /v1/jobs",), 100, _ROWS),
    SizeLimit(("GET /v1/characters",), 500, _ROWS, default=100),
    SizeLimit(
        ("GET /v1/objects", "GET /v1/creatures", "GET /v1/locations", "GET /v1/faces"), 500, _ROWS
    ),
    SizeLimit(("GET /v1/credits/transactions",), 50, _ROWS, default=20),
    SizeLimit(("GET /v1/community/browse",), 50, _ROWS, default=20),
    SizeLimit(("GET /v1/orgs/:id/members",), 200, _ROWS, default=50),
    SizeLimit(("POST /v1/orgs/:id/invitations",), 200, gettext_noop("Emails per request")),
    SizeLimit((), 10, gettext_noop("API tokens per account")),
    SizeLimit((), 5, gettext_noop("OAuth developer apps per user")),
)
