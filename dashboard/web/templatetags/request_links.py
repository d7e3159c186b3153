"""Template tags that link recent limit responses to the request log."""

from datetime import timedelta

from django import template
from django.urls import reverse

from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.queries.filters import NONE_TERM
from dashboard.traffic.queries.limit_responses import LimitResponseGroup
from dashboard.web.requests.links import build_limit_responses_url

register = template.Library()


@register.simple_tag
def past_hour_log_url(cause: str, subject: str = "", **terms: object) -> str:
    return build_limit_responses_url(cause, subject, **terms, since="1h")


@register.filter
def log_link(group: LimitResponseGroup) -> str:
    """Return the URL that lists `group`'s requests, or its token's page for failed runs."""
    if group.cause == FailureCause.RUN_FAILED:
        if group.token_id is None:
            return reverse("tokens:list")
        return reverse("tokens:detail", args=[group.token_id])
    until = group.last_at.replace(microsecond=0) + timedelta(seconds=1)
    return build_limit_responses_url(
        group.cause,
        group.subject,
        token=group.token_id or NONE_TERM,
        route="" if group.subject else group.route,
        since=group.first_at.replace(microsecond=0),
        until=None if group.is_latest else until,
    )
