"""Gateway status, data freshness and coverage gaps."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from django.db.models import Q
from django.utils import timezone

from dashboard.core import clock
from dashboard.traffic.models import GatewayInstance, RecordBatch, RecordLoss, RequestLog
from dashboard.traffic.models.gateways import HEARTBEAT_TIMEOUT

MAX_HANDOVER_DURATION = timedelta(seconds=2)
"""A shorter interval between a clean shutdown and the next gateway's start is not a gap."""


@dataclass(frozen=True, kw_only=True)
class GatewayStatus:
    running_count: int
    seen_at: datetime | None
    """The latest heartbeat. None if no gateway has ever run."""
    complete_until: datetime | None
    """The time up to which the running gateways' records have been ingested."""
    queued_counts: Counter[str]
    """Queued request counts by credential."""

    @property
    def is_fresh(self) -> bool:
        """Whether a gateway is running and ingestion is not lagging."""
        if not self.running_count or self.complete_until is None:
            return False
        return clock.is_recent(self.complete_until, HEARTBEAT_TIMEOUT)


class CoverageGapKind(StrEnum):
    STOPPED = "stopped"  # No gateway ran.
    CRASHED = "crashed"  # A gateway stopped reporting; its last records may be lost.
    LOST = "lost"  # A gateway's buffer overflowed.
    INTERRUPTED = "interrupted"  # The clock stepped, or the machine was suspended.


@dataclass(frozen=True, kw_only=True)
class CoverageGap:
    kind: CoverageGapKind
    start: datetime
    end: datetime | None
    """None while the gap is ongoing."""
    lost_count: int | None = None
    repeated_seconds: float = 0
    """The size of a step back at `start`."""


def get_gateway_status() -> GatewayStatus:
    # Read heartbeats first, so that a concurrent batch can only make `complete_until` earlier.
    recent = list(
        GatewayInstance.objects.filter(clock.build_recent_filter("seen_at", HEARTBEAT_TIMEOUT))
    )
    recent = recent or list(GatewayInstance.objects.order_by("-seen_at")[:1])
    running = [gateway for gateway in recent if gateway.is_running]
    seen_at = max((gateway.seen_at for gateway in recent), default=None)
    complete_until = min((gateway.seen_at for gateway in running), default=seen_at)
    backlog = RecordBatch.objects.order_by("pk").values_list("since", flat=True)[:20]
    return GatewayStatus(
        running_count=len(running),
        seen_at=seen_at,
        complete_until=min([complete_until, *backlog]) if complete_until else None,
        queued_counts=sum((Counter(gateway.waiting) for gateway in running), Counter[str]()),
    )


def list_coverage_gaps(*, since: datetime) -> list[CoverageGap]:
    """Return the coverage gaps that extend past `since`, oldest first."""
    previous = GatewayInstance.objects.filter(seen_at__lt=since).order_by("-seen_at")[:1]
    gateways = list(GatewayInstance.objects.filter(Q(seen_at__gte=since) | Q(pk__in=previous)))
    gaps = [
        CoverageGap(
            kind=CoverageGapKind.LOST,
            start=loss.started_at,
            end=loss.ended_at,
            lost_count=loss.count,
        )
        for loss in RecordLoss.objects.filter(ended_at__gte=since)
    ]
    future_cutoff = clock.get_future_cutoff()
    for gateway in gateways:
        if gateway.is_running:
            continue
        if gateway.skipped_seconds:
            gap = _build_interruption_gap(gateway)
            if gap.end and gap.end >= since:
                gaps.append(gap)
            continue
        if gateway.seen_at > future_cutoff:  # The clock has stepped back since.
            if not any(other.is_running for other in gateways):
                start = timezone.now()
                gaps.append(CoverageGap(kind=CoverageGapKind.INTERRUPTED, start=start, end=None))
            continue
        resume_times = [
            other.started_at
            for other in gateways
            if gateway.seen_at < other.seen_at <= future_cutoff
        ]
        resume_times += [
            gateway.seen_at for other in gateways if other.is_running and not resume_times
        ]
        end = max(min(resume_times), gateway.seen_at) if resume_times else None
        if end and (
            end < since or (gateway.stopped and end - gateway.seen_at < MAX_HANDOVER_DURATION)
        ):
            continue
        kind = CoverageGapKind.STOPPED if gateway.stopped else CoverageGapKind.CRASHED
        gaps.append(CoverageGap(kind=kind, start=gateway.seen_at, end=end))
    return sorted(gaps, key=lambda gap: gap.start)


def _build_interruption_gap(gateway: GatewayInstance) -> CoverageGap:
    """Return the skipped period. It is empty for a step back, as observation continues."""
    return CoverageGap(
        kind=CoverageGapKind.INTERRUPTED,
        start=gateway.seen_at,
        end=gateway.seen_at + timedelta(seconds=max(gateway.skipped_seconds, 0)),
        repeated_seconds=max(-gateway.skipped_seconds, 0),
    )


def get_recorded_advance() -> timedelta:
    """Return how far the interruptions of the past day have moved the clock forward, or 0."""
    gaps = list_coverage_gaps(since=timezone.now() - clock.STEP_CONFIRMATION_PERIOD)
    advances = [
        gap.end - gap.start - timedelta(seconds=gap.repeated_seconds)
        for gap in gaps
        if gap.end and gap.kind == CoverageGapKind.INTERRUPTED
    ]
    return max(sum(advances, timedelta()), timedelta())


def list_observed_periods(*, since: datetime) -> list[tuple[datetime, datetime]]:
    """Return the start and end of each gateway instance with a heartbeat after `since`."""
    now = timezone.now()
    gateways = GatewayInstance.objects.filter(seen_at__gte=since)
    return [
        (gateway.started_at, now if gateway.is_running else gateway.seen_at) for gateway in gateways
    ]


def find_latest_request() -> RequestLog | None:
    return RequestLog.objects.select_related("token", "open_at").order_by("-sent_at").first()
