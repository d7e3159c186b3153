"""Request log URLs that are independent of the viewer's time zone."""

from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

from django.urls import reverse

from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.web.chart_outcomes import OutcomeGroup


class LinkedCount(NamedTuple):
    label: str
    value: int
    url: str = ""
    """The log's URL for the counted requests. Empty if there are none or no filter selects them."""
    css_class: str = ""


def build_linked_count(
    group: OutcomeGroup, value: int, *, is_linked: bool = True, **terms: object
) -> LinkedCount:
    """Return `value` with a link to the requests in `group` that match `terms`.

    An `outcome` in `terms` is kept, because that filter is never wider than a group.
    """
    if not (value and group.term and is_linked):
        return LinkedCount(str(group.label), value)
    url = reverse("requests:log") + build_query_string(
        **{**terms, "outcome": terms.get("outcome") or group.term}
    )
    css_class = f"text-{group.tone}" if group.tone in ("warn", "bad") else ""
    return LinkedCount(str(group.label), value, url, css_class)


def build_query_string(**values: object) -> str:
    """Return a query string of the non-empty `values`, with times in UTC."""
    return "?" + urlencode(
        {name: _serialize_value(value) for name, value in values.items() if value}
    )


def build_limit_responses_url(cause: str, subject: str, **terms: object) -> str:
    """Return the log's URL for `cause` and `subject`, omitting terms equal to `OVERFLOW_KEY`."""
    terms["subject"] = subject
    specific_terms = {name: value for name, value in terms.items() if value != OVERFLOW_KEY}
    return reverse("requests:log") + build_query_string(cause=cause, **specific_terms)


def _serialize_value(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return value
