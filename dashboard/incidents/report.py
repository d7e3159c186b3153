"""The live or historical report of an incident, read from rollups."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from django.db.models import BigIntegerField, F, Max, Q, QuerySet, Sum
from django.db.models.expressions import Combinable
from django.db.models.functions import Coalesce, NullIf
from django.utils import timezone
from django.utils.translation import gettext as _

from dashboard.audit.models import AuditEntry
from dashboard.core.periods import HOUR, MINUTE, round_down
from dashboard.incidents import coverage, latency
from dashboard.incidents.causes import OUTAGE_CAUSES
from dashboard.incidents.models import CloseReason, Incident, IncidentState, Note
from dashboard.incidents.remedies import Remedy, RemedyQuery, compute_remedies
from dashboard.incidents.topics import build_period_filter, get_incident_rollups, list_lineage_ids
from dashboard.nodaro.limits import FailureCause, LimitDefinition, get_limit_definition
from dashboard.tokens.models import Token
from dashboard.traffic.latency import LatencyHistogram
from dashboard.traffic.models import CallerRollup, CauseRollup
from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.traffic.queries.gateway_status import CoverageGap, list_coverage_gaps
from dashboard.traffic.retention.policy import get_detail_retention_cutoff
from dashboard.traffic.subjects import CODE_SUBJECT_CAUSES, PER_TOKEN_CAUSES

MAX_TOP_CALLERS = 5
MAX_TIMELINE_CHANGES = 10
MAX_SUMMARY_CHANGES = 3
CHANGE_LOOKBACK_PERIOD = timedelta(hours=24)


class IncidentCaller(NamedTuple):
    token: Token | None
    address: str
    client: str
    request_count: int
    last_at: datetime

    @property
    def is_overflow(self) -> bool:
        """Whether this row aggregates the callers beyond the rollup's cardinality cap."""
        return self.address == OVERFLOW_KEY

    @property
    def name(self) -> str:
        """The IP address and client, or the token's name for runs, which have neither."""
        if self.is_overflow:
            return _("Others")
        return f"{self.address} {self.client}".strip() or (self.token.name if self.token else "–")


class IncidentReport:
    def __init__(self, incident: Incident, *, snapshot_at: datetime | None = None) -> None:
        """Count only minutes completed by `snapshot_at`, if given, so that a snapshot is stable."""
        self.incident = incident
        self.is_snapshot = snapshot_at is not None
        self.at = snapshot_at.replace(microsecond=999_999) if snapshot_at else timezone.now()
        self.counted_until = round_down(self.at, MINUTE) if snapshot_at else self.at
        self.closed_at = incident.closed_at
        if self.closed_at and self.closed_at > self.at:
            self.closed_at = None
        self.until = self.closed_at or self.at
        self.is_latency = incident.cause == FailureCause.HIGH_LATENCY
        self.is_run_failure = incident.cause == FailureCause.RUN_FAILED

    @cached_property
    def rollups(self) -> QuerySet[CauseRollup]:
        return get_incident_rollups(self.incident)

    @cached_property
    def callers(self) -> list[IncidentCaller]:
        """The callers, by descending failure count, or request count for a latency incident."""
        source, column = (
            (self._caller_rollups, "requests")
            if self.is_latency
            else (self._counted_rollups, "count")
        )
        token_key: Combinable = F("token_id")
        if self.incident.cause in PER_TOKEN_CAUSES and self.incident.token_id:
            token_key = Coalesce(
                NullIf("token_id", 0), self.incident.token_id, output_field=BigIntegerField()
            )
        rows = (
            source.values_list(token_key, "address", "client")
            .annotate(total=Sum(column), latest=Max("last_at"))
            .order_by("-total", "address", "client")
        )
        return [
            IncidentCaller(self._tokens_by_id.get(token_id), address, client, total, latest)
            for token_id, address, client, total, latest in rows
        ]

    @property
    def last_counted_at(self) -> datetime:
        return self.counted_until - timedelta(microseconds=1)

    @property
    def is_hourly(self) -> bool:
        """Whether caller counts cover whole hours, as they do once the minute rollups expire."""
        has_expired = round_down(self.incident.started_at, MINUTE) < get_detail_retention_cutoff()
        return has_expired or self.is_latency

    @property
    def top_callers(self) -> list[IncidentCaller]:
        return self.callers[:MAX_TOP_CALLERS]

    @property
    def count(self) -> int:
        if self.closed_at:
            return self.incident.count
        if self.is_latency:
            return self.latency.sample_count
        return sum(caller.request_count for caller in self.callers)

    @cached_property
    def last_at(self) -> datetime:
        if self.closed_at:
            return self.incident.last_at
        if self.is_latency:
            return max(min(self.incident.last_at, self.last_counted_at), self.incident.started_at)
        return max((caller.last_at for caller in self.callers), default=self.incident.started_at)

    @property
    def duration_seconds(self) -> float:
        return (self.last_at - self.incident.started_at).total_seconds()

    @cached_property
    def token(self) -> Token | None:
        """The most recently affected token of the lineage."""
        if self.incident.cause in PER_TOKEN_CAUSES and self.callers:
            return max(self.callers, key=lambda caller: caller.last_at).token
        return self.incident.token

    @cached_property
    def tokens(self) -> list[Token]:
        """Every affected token and its lineage."""
        affected_ids = {caller.token.pk for caller in self.callers if caller.token}
        return [self._tokens_by_id[pk] for pk in list_lineage_ids(affected_ids)]

    @cached_property
    def latency(self) -> LatencyHistogram:
        incident = self.incident
        return latency.get_period_latency(incident.token_ids, incident.started_at, self.last_at)

    @cached_property
    def baseline_latency(self) -> LatencyHistogram:
        baselines = latency.get_baselines(self.incident.token_ids, self.incident.started_at)
        return sum(baselines.values(), LatencyHistogram())

    @cached_property
    def code(self) -> str:
        """The error code that selects the cause's name and remedy, if it has several."""
        if self.incident.cause not in CODE_SUBJECT_CAUSES:
            return ""
        is_mixed = self.incident.cause in OUTAGE_CAUSES
        return self.most_common_detail if is_mixed else self.incident.subject

    @property
    def definition(self) -> LimitDefinition:
        return get_limit_definition(self.incident.cause, self.incident.route, self.code)

    @property
    def needs_action(self) -> bool:
        return not self.closed_at or self.incident.close_reason == CloseReason.UNOBSERVED

    @cached_property
    def remedy(self) -> Remedy:
        incident = self.incident
        query = RemedyQuery(incident.cause, incident.route, self.code, self.token, self.last_at)
        return compute_remedies([query], at=self.until)[query]

    @cached_property
    def gaps(self) -> list[CoverageGap]:
        """The gateway's coverage gaps. Failed runs are observed without it."""
        gaps = [] if self.is_run_failure else list_coverage_gaps(since=self.incident.started_at)
        return [gap for gap in gaps if gap.start < self.until and gap.start != gap.end]

    @property
    def masked_periods(self) -> list[coverage.UnobservedPeriod]:
        periods = coverage.get_masked_periods(self.incident)
        return [period for period in periods if period.start < self.until]

    @property
    def unobserved_since(self) -> datetime | None:
        """The start of the source's gap that contains `at`, if there is one."""
        start = coverage.find_gap_start(self._source_gaps, self.at)
        return start and (max(start, self.last_at) if self.is_run_failure else start)

    @property
    def masked_since(self) -> datetime | None:
        return coverage.find_gap_start(self.masked_periods, self.at)

    @cached_property
    def state(self) -> IncidentState:
        if self.closed_at and (closed_state := self.incident.closed_state):
            return closed_state
        return coverage.compute_open_state(
            self.incident,
            idle_duration=self.counted_until - self.last_at,
            gaps=self._source_gaps,
            at=self.at,
        )

    @cached_property
    def _source_gaps(self) -> Sequence[coverage.Gap]:
        return coverage.list_run_history_gaps() if self.is_run_failure else self.gaps

    @cached_property
    def changes_before(self) -> list[AuditEntry]:
        """Audit entries before the incident, newest first."""
        return self._list_changes(
            self.incident.started_at - CHANGE_LOOKBACK_PERIOD, self.incident.started_at
        )

    @cached_property
    def changes_during(self) -> list[AuditEntry]:
        """Audit entries during the incident, newest first."""
        return self._list_changes(self.incident.started_at, self.until)

    @property
    def recent_changes(self) -> list[AuditEntry]:
        """The latest few audit entries during and before the incident, newest first."""
        return [
            *self.changes_during[:MAX_SUMMARY_CHANGES],
            *self.changes_before[:MAX_SUMMARY_CHANGES],
        ]

    @cached_property
    def notes(self) -> list[Note]:
        return list(self.incident.notes.filter(at__lte=self.at).order_by("at", "pk"))

    @cached_property
    def _tokens_by_id(self) -> dict[int, Token]:
        return Token.objects.in_bulk()

    @property
    def _counted_rollups(self) -> QuerySet[CauseRollup]:
        last = min(self.last_counted_at, self.incident.last_at)
        return self.rollups.filter(build_period_filter(self.incident.started_at, last))

    @property
    def _caller_rollups(self) -> QuerySet[CallerRollup]:
        return CallerRollup.objects.filter(
            step=HOUR,
            token_id__in=self.incident.token_ids,
            start__range=(round_down(self.incident.started_at, HOUR), self.last_at),
            first_at__lte=self.last_at,
            last_at__gte=self.incident.started_at,
            requests__gt=0,
        )

    @cached_property
    def most_common_detail(self) -> str:
        """The most frequent route or error code among the failures."""
        totals = self._counted_rollups.values_list("route", "subject").annotate(total=Sum("count"))
        route, code, _total = max(totals, key=itemgetter(2), default=("", "", 0))
        return "" if OVERFLOW_KEY in (route, code) else route or code

    def _list_changes(self, since: datetime, until: datetime) -> list[AuditEntry]:
        condition = Q(subject_id__in=[token.nodaro_id for token in self.tokens])
        if self.incident.cause in OUTAGE_CAUSES:
            condition |= Q(action__startswith="connection.")
        entries = AuditEntry.objects.filter(condition, at__gt=since, at__lte=until)
        return list(entries[:MAX_TIMELINE_CHANGES])
