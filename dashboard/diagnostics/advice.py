"""Formats the evidence and the recommended fix of each finding."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from urllib.parse import urlencode

from django.db.models import Q
from django.utils import timezone
from django.utils.formats import number_format
from django.utils.translation import gettext_lazy, ngettext

from dashboard.core import times
from dashboard.diagnostics.models import Finding, FindingKind
from dashboard.tokens.models import Token

MAX_LISTED_FINDINGS = 10

FIX_MESSAGES = {
    FindingKind.EARLY_RETRIES: gettext_lazy(
        "Honor Retry-After. Without that header, back off for 5, 10, then 20 s."
    ),
    FindingKind.FAST_POLLING: gettext_lazy(
        "Poll every 2 to 5 s. Polls use no budget, but faster polling has no benefit."
    ),
    FindingKind.UNBATCHED_POLLING: gettext_lazy(
        "Poll up to 100 jobs per request with GET /v1/jobs/status or POST /v1/jobs/batch-status."
    ),
    FindingKind.PERMANENT_ERROR_RETRIES: gettext_lazy(
        "Fix the request or its token instead of retrying. Any 4xx except 429 is permanent."
    ),
}


@dataclass(frozen=True)
class FindingAdvice:
    finding: Finding

    @property
    def fix(self) -> str:
        return str(FIX_MESSAGES[FindingKind(self.finding.kind)])

    @property
    def evidence(self) -> str:
        finding = self.finding
        return self._get_evidence_message() % {
            "count": number_format(finding.requests, force_grouping=True),
            "period": times.format_period(finding.first_at, finding.last_at),
            "seconds": number_format(round(finding.seconds or 0, 1)),
            "retry_after": finding.retry_after,
            "jobs": finding.jobs,
            "status": finding.status,
        }

    @property
    def log_query(self) -> str:
        finding = self.finding
        caller_filters = {name: getattr(finding, name) for name in ("address", "client", "route")}
        until = finding.last_at + timedelta(seconds=1)
        return urlencode(
            {"token": finding.token_id or "none", **caller_filters, "until": until.isoformat()}
        )

    def _get_evidence_message(self) -> str:
        finding, count = self.finding, self.finding.requests
        match finding.kind:
            case FindingKind.EARLY_RETRIES if finding.seconds is None:
                return ngettext(
                    "%(count)s request rate limited at %(period)s, less than 1 s apart.",
                    "%(count)s requests rate limited at %(period)s, less than 1 s apart.",
                    count,
                )
            case FindingKind.EARLY_RETRIES if finding.retry_after:
                return ngettext(
                    "%(count)s retry at %(period)s, about %(seconds)s s after a 429 "
                    "whose Retry-After was about %(retry_after)d s.",
                    "%(count)s retries at %(period)s, each about %(seconds)s s after a 429 "
                    "whose Retry-After was about %(retry_after)d s.",
                    count,
                )
            case FindingKind.FAST_POLLING:
                return ngettext(
                    "%(count)s poll at %(period)s, about %(seconds)s s after the previous one.",
                    "%(count)s polls at %(period)s, about %(seconds)s s apart for the same run.",
                    count,
                )
            case FindingKind.UNBATCHED_POLLING:
                return ngettext(
                    "%(count)s poll at %(period)s, for up to %(jobs)d concurrent jobs.",
                    "%(count)s polls at %(period)s, for up to %(jobs)d concurrent jobs.",
                    count,
                )
        return ngettext(
            "%(count)s retry at %(period)s, about %(seconds)s s after a %(status)d.",
            "%(count)s retries at %(period)s, each about %(seconds)s s after a %(status)d.",
            count,
        )


def list_finding_advice(
    *,
    tokens: Collection[Token] | None = None,
    addresses: Collection[str] = (),
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[FindingAdvice]:
    """Return advice for the latest findings of a period (default: the past hour), oldest first.

    If `tokens` is given, include only those tokens and unattributed callers at `addresses`.
    """
    findings = Finding.objects.filter_by_period(since or timezone.now() - timedelta(hours=1), until)
    if tokens is not None:
        findings = findings.filter(Q(token__in=tokens) | Q(token=None, address__in=addresses))
    # Unauthenticated clients can create unattributed findings, so attributed ones rank first.
    ranked = findings.alias(is_unattributed=Q(token=None)).order_by("is_unattributed", "-last_at")
    listed = ranked.select_related("token")[:MAX_LISTED_FINDINGS]
    return [
        FindingAdvice(finding) for finding in sorted(listed, key=attrgetter("started_at", "pk"))
    ]
