"""The request log's statuses and causes that can have an outcome, which is not a stored column."""

from collections.abc import Collection
from itertools import groupby

from django.db.models import Q

from dashboard.core.index_scans import list_distinct_values
from dashboard.nodaro.limits import REQUEST_CAUSES
from dashboard.nodaro.outcomes import Outcome, classify_outcome
from dashboard.traffic.models import RequestLog

ALL_STATUSES = range(100, 1000)
MAX_UNCHECKED_STATUSES = 3
"""The longest run of consecutive statuses that is scanned without checking which are stored."""

_OUTCOME_BY_DECISIVE_CAUSE = {
    cause.value: outcome
    for cause in REQUEST_CAUSES
    if (outcome := classify_outcome(status=200, code="", cause=cause)) is not Outcome.SUCCESS
}


def list_stored_statuses(statuses: Collection[int | None]) -> list[int | None]:
    """Return `statuses` without the members of a class, such as 5xx, that no row has."""
    stored: list[int | None] = [None] if None in statuses else []
    numbers = sorted({status for status in statuses if status is not None})
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [status for _, status in pairs]
        if len(run) > MAX_UNCHECKED_STATUSES:
            rows = RequestLog.objects.all()
            run = list_distinct_values(rows, "status", run[0], run[-1] + 1) or run[:1]
        stored += run
    return stored


class OutcomeSearch:
    """The index keys and the condition that select the finished requests with one of `outcomes`."""

    def __init__(self, outcomes: Collection[Outcome]) -> None:
        def matches(status: int | None, code: str = "") -> bool:
            return classify_outcome(status=status, code=code, cause=None) in outcomes

        causes = [key for key, outcome in _OUTCOME_BY_DECISIVE_CAUSE.items() if outcome in outcomes]
        statuses = list_stored_statuses([status for status in ALL_STATUSES if matches(status)])
        by_status = Q(status__in=statuses)
        no_response = Q(status=None, duration_ms__isnull=False)
        if matches(None):
            by_status |= no_response & Q(code="")
        if matches(None, "any"):
            by_status |= no_response & ~Q(code="")
        if matches(None) or matches(None, "any"):
            statuses = [*statuses, None]

        self.index_keys: list[tuple[str, object]] = [
            *(("status", status) for status in statuses),
            *(("cause", cause) for cause in causes),
        ]
        """Columns and values whose rows include every match. A row can have two of them."""
        self.condition = Q(open_at=None) & (
            Q(cause__in=causes) | (by_status & ~Q(cause__in=_OUTCOME_BY_DECISIVE_CAUSE))
        )
