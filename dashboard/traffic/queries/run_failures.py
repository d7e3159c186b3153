"""Runs that were accepted and then failed, by cause."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime

from django.db.models import Sum

from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.models import CauseRollup
from dashboard.traffic.queries.rollup_periods import build_aligned_condition


def count_run_failures(token_ids: Collection[int], *, since: datetime) -> Counter[str]:
    """Return the number of failed runs by subject, such as `timed_out`."""
    condition = build_aligned_condition(token_ids, since)
    rows = CauseRollup.objects.filter(condition, cause=FailureCause.RUN_FAILED, count__gt=0)
    return Counter(dict(rows.values_list("subject").annotate(Sum("count")).order_by("subject")))
