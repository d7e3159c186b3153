"""URLs of an incident's snapshot and of its requests in the log."""

from datetime import UTC, timedelta

from django.urls import reverse

from dashboard.incidents.causes import KNOWN_CREDENTIAL_CAUSES
from dashboard.incidents.report import IncidentCaller, IncidentReport
from dashboard.nodaro.limits import REQUEST_CAUSES
from dashboard.traffic.queries.filters import NONE_TERM
from dashboard.traffic.subjects import PER_TOKEN_CAUSES
from dashboard.web.requests.links import build_limit_responses_url

RUN_LEAD_IN_PERIOD = timedelta(minutes=15)
"""A run fails some time after the request that started it."""


def build_snapshot_path(report: IncidentReport) -> str:
    """Return the snapshot's path, with colons unescaped so that it is readable in a summary."""
    at = report.at.astimezone(UTC)
    return f"{reverse('incidents:detail', args=[report.incident.pk])}?at={at:%Y-%m-%dT%H:%M:%SZ}"


def build_incident_log_url(report: IncidentReport, caller: IncidentCaller | None = None) -> str:
    """Return the request log URL for the incident's failures, optionally only `caller`'s.

    No request has a failed run or high latency as its cause, so those link to the tokens' requests.
    """
    incident = report.incident
    callers = [caller] if caller else report.callers
    token_terms = {source.token.pk if source.token else NONE_TERM for source in callers}
    is_request_cause = incident.cause in REQUEST_CAUSES
    is_per_token = incident.cause in PER_TOKEN_CAUSES
    has_token_term = (
        is_per_token or not is_request_cause or incident.cause in KNOWN_CREDENTIAL_CAUSES
    )
    has_subject = is_request_cause and not (is_per_token and incident.token_id)
    return build_limit_responses_url(
        incident.cause if is_request_cause else "",
        incident.subject if has_subject else "",
        route=incident.route,
        token=token_terms.pop() if has_token_term and len(token_terms) == 1 else None,
        address=caller and caller.address,
        client=caller and caller.client,
        since=incident.started_at.replace(microsecond=0)
        - (RUN_LEAD_IN_PERIOD if report.is_run_failure else timedelta(0)),
        until=report.last_at.replace(microsecond=0) + timedelta(seconds=1),
    )
