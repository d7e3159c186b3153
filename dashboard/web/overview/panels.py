"""The overview's panels, read and rendered once for all concurrent viewers."""

import time

from django.template.loader import render_to_string
from django.utils.timezone import get_current_timezone_name
from django.utils.translation import get_language

from dashboard.status.formatting import format_gap
from dashboard.status.notes import iter_invite_notes
from dashboard.status.overview import Overview, read_overview
from dashboard.status.verdict import compute_verdict
from dashboard.tokens.validation import MAX_TOKENS

MAX_FAILURE_ROWS = 12
MAX_GAPS = 3
HIGH_LOAD_VIEWER_COUNT = 10


def format_latest_gaps(overview: Overview) -> list[str]:
    return [format_gap(gap) for gap in overview.gaps[-MAX_GAPS:]]


def build_panels_context(overview: Overview, *, is_admin: bool) -> dict[str, object]:
    """Return the template context. It is cached per role, so it must hold no per-user data."""
    return {
        "overview": overview,
        "sources": overview.sources,
        "verdict": compute_verdict(overview),
        "coverage": overview.coverage,
        "failures": overview.failures[:MAX_FAILURE_ROWS],
        "omitted_failure_count": len(overview.failures[MAX_FAILURE_ROWS:]),
        "gaps": format_latest_gaps(overview),
        "invites": [
            (estimate, iter_invite_notes(estimate)) for estimate in overview.invites.estimates
        ],
        "slot_count": MAX_TOKENS,
        "is_admin": is_admin,
    }


class PanelCache:
    """A cache of rendered panels. Clients schedule their next poll for when it expires."""

    def __init__(self, *, ttl_seconds: float, high_load_ttl_seconds: float) -> None:
        self._ttl_seconds, self._high_load_ttl_seconds = ttl_seconds, high_load_ttl_seconds
        self._viewer_count = 0
        self._overview: Overview | None = None
        self._expires_at = 0.0
        self._html_by_key: dict[tuple[str | None, str, bool], str] = {}

    @property
    def remaining_seconds(self) -> float:
        return max(self._expires_at - time.monotonic(), 0)

    def render_panels(self, *, is_admin: bool, force_refresh: bool) -> str:
        """Return the panels' HTML. Not thread-safe: the caller must hold a lock."""
        cache_key = (get_language(), get_current_timezone_name(), is_admin)
        if force_refresh or self._overview is None or not self.remaining_seconds:
            started_at = time.monotonic()
            ttl_seconds = (
                self._high_load_ttl_seconds
                if self._viewer_count > HIGH_LOAD_VIEWER_COUNT
                else self._ttl_seconds
            )
            self._overview = read_overview()
            self._expires_at = started_at + ttl_seconds
            self._html_by_key.clear()
            self._viewer_count = 0
        self._viewer_count += 1
        if cache_key not in self._html_by_key:
            context = build_panels_context(self._overview, is_admin=is_admin)
            self._html_by_key[cache_key] = render_to_string("overview/page.html#poll", context)
        return self._html_by_key[cache_key]
