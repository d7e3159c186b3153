"""Detects client issues in a bounded slice of the request log and stores the findings."""

from collections import defaultdict
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from dashboard.core.periods import from_epoch
from dashboard.diagnostics import polling, retries
from dashboard.diagnostics.models import Finding, FindingKind
from dashboard.diagnostics.samples import FindingEvidence, RequestSample, RequestSamples
from dashboard.traffic.models import RequestLog, TokenActivity
from dashboard.traffic.retention.reference_time import get_retention_time

LOOKBACK_PERIOD = timedelta(minutes=10)
MAX_REQUESTS_PER_TOKEN = 5000
MAX_FINDINGS_PER_TOKEN = 10
"""The cap per analysis run. Client names are unauthenticated, so their number is unbounded."""
FINDING_TTL = timedelta(days=90)
MAX_STORED_FINDINGS = 10_000


class CallerRoute(NamedTuple):
    address: str
    client: str
    method: str
    route: str


def analyze_recent_requests() -> None:
    """Analyze each token separately, so that a busy token cannot crowd out the others."""
    now = timezone.now()
    since = now - LOOKBACK_PERIOD
    active_token_ids = TokenActivity.objects.filter(seen_at__gte=since).values_list(
        "token", flat=True
    )
    for token_id in [*active_token_ids, None]:
        findings = [
            _build_finding(kind, token_id, caller, evidence)
            for (_, caller), samples in _load_recent_samples(token_id, since).items()
            for kind, evidence in analyze_samples(samples, caller, now=now.timestamp()).items()
        ]
        findings.sort(key=attrgetter("requests"), reverse=True)
        for finding in findings[:MAX_FINDINGS_PER_TOKEN]:
            _save_finding(finding)


def analyze_samples(
    samples: RequestSamples, caller: CallerRoute, *, now: float
) -> dict[FindingKind, FindingEvidence]:
    is_get = caller.method == "GET"
    evidence_by_kind = {
        FindingKind.EARLY_RETRIES: retries.detect_early_retries(samples, now=now),
        FindingKind.PERMANENT_ERROR_RETRIES: retries.detect_permanent_error_retries(samples),
    }
    if is_get and caller.route in polling.POLLED_ROUTES:
        evidence_by_kind[FindingKind.FAST_POLLING] = polling.detect_fast_polling(samples)
    if is_get and caller.route in polling.JOB_ROUTES:
        evidence_by_kind[FindingKind.UNBATCHED_POLLING] = polling.detect_unbatched_polling(samples)
    return {kind: evidence for kind, evidence in evidence_by_kind.items() if evidence}


def prune_findings() -> None:
    Finding.objects.filter(last_at__lt=get_retention_time() - FINDING_TTL).delete()
    # Separate caps prevent unattributed findings from evicting attributed ones.
    for has_no_token in (True, False):
        newest_first = Finding.objects.filter(token__isnull=has_no_token).order_by("-last_at")
        Finding.objects.filter(pk__in=newest_first[MAX_STORED_FINDINGS:]).delete()


def _load_recent_samples(
    token_id: int | None, since: datetime
) -> dict[tuple[str, CallerRoute], list[RequestSample]]:
    """Return samples grouped by credential and caller, oldest first."""
    rows = (
        RequestLog.objects.filter(token=token_id, sent_at__gte=since)
        .order_by("-sent_at")
        .values_list(
            *("credential", *CallerRoute._fields, "sent_at", "waited_ms", "duration_ms"),
            *("status", "path", "retry_after"),
            named=True,
        )
    )
    groups = defaultdict(list)
    for row in rows[:MAX_REQUESTS_PER_TOKEN]:
        if row.status is not None and row.duration_ms is not None:
            sent_at = row.sent_at.timestamp()
            started_at = sent_at - row.waited_ms / 1000
            finished_at = sent_at + row.duration_ms / 1000
            caller = CallerRoute(row.address, row.client, row.method, row.route)
            groups[row.credential, caller].append(
                RequestSample(started_at, finished_at, row.status, row.path, row.retry_after)
            )
    return {key: sorted(group, key=attrgetter("started_at")) for key, group in groups.items()}


def _build_finding(
    kind: FindingKind, token_id: int | None, caller: CallerRoute, evidence: FindingEvidence
) -> Finding:
    start_times = [from_epoch(sample.started_at) for sample in evidence.samples]
    return Finding(
        kind=kind,
        token_id=token_id,
        **caller._asdict(),
        started_at=min(start_times),
        first_at=min(start_times),
        last_at=max(start_times),
        requests=len(start_times),
        status=evidence.samples[0].status,
        seconds=evidence.interval_seconds,
        retry_after=evidence.retry_after,
        jobs=evidence.job_count,
    )


@transaction.atomic
def _save_finding(finding: Finding) -> None:
    """Insert `finding`, or update the matching recent row if `finding` has newer requests."""
    identity = {name: getattr(finding, name) for name in ("kind", "token_id", *CallerRoute._fields)}
    existing = (
        Finding.objects.filter_by_period(finding.first_at - LOOKBACK_PERIOD)
        .filter(**identity)
        .first()
    )
    if existing:
        finding.pk, finding.started_at = existing.pk, existing.started_at
    if existing is None or finding.last_at > existing.last_at:
        finding.save()
