"""View model of a request log row and its expanded details."""

import math
from dataclasses import dataclass
from functools import cached_property

from django.utils import timezone
from django.utils.translation import gettext, gettext_lazy

from dashboard.core.formatting import UNKNOWN_PLACEHOLDER
from dashboard.incidents.formatting import format_trigger_name
from dashboard.incidents.remedies import RemedyQuery, compute_remedies
from dashboard.nodaro.limits import FailureCause, classify_response, get_limit_definition
from dashboard.nodaro.outcomes import FAILING_OUTCOMES, Outcome, classify_outcome
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.request_log import convert_to_record
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries.filters import NONE_TERM
from dashboard.traffic.records import NotQueuedReason, RequestRecord
from dashboard.web.requests.forms import RequestFilterForm
from dashboard.web.templatetags.ui import format_number

NOT_QUEUED_EXPLANATIONS = {
    NotQueuedReason.SMOOTHING_OFF: gettext_lazy("Smoothing was off."),
    NotQueuedReason.WAIT_TOO_LONG: gettext_lazy("The wait would exceed the maximum queue time."),
    NotQueuedReason.QUEUE_FULL: gettext_lazy("The queue was full (360 requests or 32 MiB)."),
    NotQueuedReason.BODY_TOO_LARGE: gettext_lazy("The request body was over 1 MiB."),
    NotQueuedReason.GATEWAY_STOPPING: gettext_lazy("The gateway was shutting down."),
}


@dataclass(frozen=True)
class RequestLogRow:
    request: RequestLog
    form: RequestFilterForm

    @cached_property
    def record(self) -> RequestRecord:
        return convert_to_record(self.request)

    @property
    def token(self) -> Token | None:
        return self.form.tokens.get(self.request.token_id)

    @property
    def trigger(self) -> str:
        """The trigger's name for a webhook request, which has no token. Otherwise empty."""
        record = self.record
        webhook_routes = get_limit_definition(FailureCause.WEBHOOK, record.route).routes
        is_webhook = (record.method, record.route) in webhook_routes
        return format_trigger_name(record.path) if is_webhook else ""

    @property
    def remedy(self) -> str:
        """The remedy text. It runs queries, so only an expanded row reads it."""
        record = self.record
        query = RemedyQuery(
            self.cause_value, record.route, record.code, self.token, self.request.sent_at
        )
        return compute_remedies([query], at=timezone.now())[query].text

    @property
    def tone(self) -> str:
        """The status badge's tone, or empty for a success or a request that has not finished."""
        record = self.record
        if record.is_open:
            return ""
        outcome = classify_outcome(status=record.status, code=record.code, cause=record.cause)
        if outcome in FAILING_OUTCOMES:
            return "bad"
        return "" if outcome is Outcome.SUCCESS else "warn"

    @property
    def cause_value(self) -> str:
        """The stored cause, or that of a 402 or 5xx that was stored without one."""
        record = self.record
        if record.cause or record.status is None or self.tone != "bad":
            return record.cause
        return (
            classify_response(
                method=record.method,
                route=record.route,
                status=record.status,
                code=record.code,
                has_token=False,
            )
            or ""
        )

    @property
    def cause(self) -> str:
        cause, record = self.cause_value, self.record
        return gettext(get_limit_definition(cause, record.route, record.code).name) if cause else ""

    @property
    def latency(self) -> str:
        if (milliseconds := self.record.duration_ms) is None:
            return UNKNOWN_PLACEHOLDER
        return gettext("%(count)s ms") % {"count": format_number(round(milliseconds))}

    @property
    def queue_seconds(self) -> int:
        return math.ceil(self.record.waited_ms / 1000)

    @property
    def not_queued_explanation(self) -> str:
        """Why smoothing did not hide this 429. Empty for other responses, or if unrecorded."""
        record = self.record
        if record.status == 429 and not record.is_over_budget:
            return gettext("Smoothing applies only to the token budget.")
        if record.not_queued_reason == NotQueuedReason.SMOOTHING_OFF and not self.token:
            return gettext("The credential was not attributed to a token.")
        if record.not_queued_reason not in NotQueuedReason:
            return ""
        return str(NOT_QUEUED_EXPLANATIONS[NotQueuedReason(record.not_queued_reason)])

    @property
    def headers(self) -> list[tuple[str, int]]:
        values = {
            "Retry-After": self.record.retry_after,
            "X-RateLimit-Limit": self.record.header_limit,
            "X-RateLimit-Remaining": self.record.header_remaining,
            "X-RateLimit-Reset": self.record.header_reset,
        }
        return [(name, value) for name, value in values.items() if value is not None]

    @property
    def links(self) -> dict[str, str]:
        """Query strings that narrow the filter to this request's values, by term."""
        values = {name: getattr(self.request, name) for name in ("route", "address", "client")}
        values["token"] = self.request.token_id or NONE_TERM
        return {name: self.form.build_query(**{name: value}) for name, value in values.items()}


def load_log_rows(request_ids: list[int], form: RequestFilterForm) -> list[RequestLogRow]:
    requests = RequestLog.objects.select_related("open_at").in_bulk(request_ids)
    # An open request's row may have been replaced by its response's row since the search.
    return [RequestLogRow(requests[pk], form) for pk in request_ids if pk in requests]
