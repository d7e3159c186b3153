"""Recent limit responses and other failures, grouped by cause, token, route and subject."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max
from django.utils import timezone

from dashboard.core.periods import HOUR, MINUTE, get_past_hour_start
from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause
from dashboard.traffic.models import CauseRollup
from dashboard.traffic.models.rollups import OVERFLOW_KEY


@dataclass(frozen=True, kw_only=True)
class LimitResponseGroup:
    cause: FailureCause
    token_id: int | None
    route: str
    """Empty where the cause does not depend on it."""
    subject: str
    """A webhook's or app's fingerprint, an organization's id, an unattributed credential's prefix,
    or a gateway failure's code.

    Like the other text fields, it is `OVERFLOW_KEY` above the cardinality limit.
    """
    count: int
    first_at: datetime
    last_at: datetime
    address: str
    """With `client`, the caller with the most responses. An active caller takes precedence."""
    client: str
    caller_count: int
    is_latest: bool = True
    """False for the responses that precede the latest idle period."""


class _GroupKey(NamedTuple):
    cause: str
    token_id: int
    route: str
    subject: str


class _CallerMinute(NamedTuple):
    first_at: datetime
    last_at: datetime
    address: str
    client: str
    response_count: int


def list_recent_limit_responses(
    *,
    causes: Collection[FailureCause] = LIMIT_CAUSES,
    idle_timeout: timedelta = timedelta.max,
    active_period: timedelta = timedelta(0),
) -> list[LimitResponseGroup]:
    """Return the past hour's responses with one of `causes`, largest group first.

    A group is split in two at its latest pause of `idle_timeout` or more, except for failed
    runs that are idle now. A caller is active if it had a response within `active_period`.
    """
    rows = CauseRollup.objects.filter(
        step=MINUTE, start__gte=get_past_hour_start(), cause__in=causes, count__gt=0
    ).values_list(*_GroupKey._fields, "first_at", "last_at", "address", "client", "count")
    minutes_by_key: dict[_GroupKey, list[_CallerMinute]] = defaultdict(list)
    for row in rows:
        key, minute = _GroupKey(*row[:4]), _CallerMinute(*row[4:])
        if key.cause == FailureCause.RUN_FAILED:  # A run has no caller, only `BACKFILL_CLIENT`.
            minute = minute._replace(client="")
        minutes_by_key[key].append(minute)

    now = timezone.now()
    active_since = now - active_period
    groups = []
    for key, minutes in minutes_by_key.items():
        minutes.sort()
        is_idle = now - max(minute.last_at for minute in minutes) >= idle_timeout
        is_unsplit = is_idle and key.cause == FailureCause.RUN_FAILED
        index = 0 if is_unsplit else _find_latest_restart(minutes, idle_timeout)
        groups.append(_build_group(key, minutes[index:], active_since, is_latest=True))
        if index:
            groups.append(_build_group(key, minutes[:index], active_since, is_latest=False))
    return sorted(groups, key=lambda group: (-group.count, group.first_at))


def _find_latest_restart(minutes: Sequence[_CallerMinute], idle_timeout: timedelta) -> int:
    """Return the index of the last of `minutes` that follows a pause of `idle_timeout`, or 0."""
    restart_index, last_at = 0, minutes[0].last_at
    for index, minute in enumerate(minutes):
        if minute.first_at - last_at >= idle_timeout:
            restart_index = index
        last_at = max(last_at, minute.last_at)
    return restart_index


def _build_group(
    key: _GroupKey, minutes: Sequence[_CallerMinute], active_since: datetime, *, is_latest: bool
) -> LimitResponseGroup:
    counts = Counter[tuple[str, str]]()
    for minute in minutes:
        counts[minute.address, minute.client] += minute.response_count
    active_callers = {
        (minute.address, minute.client) for minute in minutes if minute.last_at > active_since
    }
    address, client = max(
        counts,
        key=lambda caller: (caller in active_callers, OVERFLOW_KEY not in caller, counts[caller]),
    )
    return LimitResponseGroup(
        cause=FailureCause(key.cause),
        token_id=key.token_id or None,
        route=key.route,
        subject=key.subject,
        count=counts.total(),
        first_at=minutes[0].first_at,
        last_at=max(minute.last_at for minute in minutes),
        address=address,
        client=client,
        caller_count=len(counts),
        is_latest=is_latest,
    )


def get_invite_cap_response_times() -> dict[str, datetime]:
    """Return each organization's latest invite cap response time within the past day."""
    since = timezone.now() - timedelta(days=1)
    rows = CauseRollup.objects.filter(
        step=HOUR,
        start__gt=since - timedelta(hours=1),
        cause=FailureCause.INVITE_CAP,
        last_at__gt=since,
    )
    return dict(rows.values_list("subject").annotate(Max("last_at")))
