"""Per-minute and per-hour totals, so that pages do not aggregate raw rows."""

from datetime import timedelta
from typing import ClassVar

from django.db import models

from dashboard.core.periods import HOUR, MINUTE
from dashboard.nodaro.outcomes import Outcome
from dashboard.traffic.latency import BUCKET_FIELDS

UNATTRIBUTED_TOKEN_ID = 0
OVERFLOW_KEY = "*"
"""The key that replaces all further values once a period reaches its cardinality limit."""
BACKFILL_CLIENT = "(backfill)"
"""The `client` of the `CauseRollup` rows of backfilled runs, which count but open no incident."""
OUTCOME_FIELDS = {outcome: f"outcome_{outcome}" for outcome in Outcome}
RUN_RESULT_FIELDS = ("finished_runs", "failed_runs")
"""Counted at the time when run history showed the result."""
HEALTH_STEP_SECONDS = 2
HEALTH_ROLLUP_TTL = timedelta(minutes=10)


class Rollup(models.Model):
    step = models.IntegerField()  # In seconds: one of `STEPS`.
    start = models.DateTimeField()
    token_id = models.BigIntegerField()  # 0 if unattributed: null would bypass the unique key.

    STEPS: ClassVar[tuple[int, ...]] = (HOUR,)
    KEY_FIELDS: ClassVar[tuple[str, ...]] = ()
    SUM_FIELDS: ClassVar[tuple[str, ...]]
    OVERFLOW_STAGES: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """The key fields replaced by `OVERFLOW_KEY` at each stage, as a token's rows per period grow.
    """

    class Meta:
        abstract = True


class TimestampedRollup(Rollup):
    first_at = models.DateTimeField()
    last_at = models.DateTimeField()

    class Meta:
        abstract = True


def add_counter_columns[M: type[Rollup]](model: M) -> M:
    """Add a column for each of `SUM_FIELDS` that `model` does not declare itself."""
    declared_names = {column.name for column in model._meta.local_fields}
    for name in model.SUM_FIELDS:
        if name not in declared_names:
            models.IntegerField(db_default=0).contribute_to_class(model, name)
    return model


@add_counter_columns
class UsageRollup(Rollup):
    """A token's totals. Requests that are neither open nor in an outcome are unclassified."""

    requests = models.BigIntegerField(db_default=0)  # On any route.
    accepted = models.BigIntegerField(db_default=0)  # Spent budget, with any outcome.
    rate_limited = models.BigIntegerField(db_default=0)  # Budget 429s.
    failed = models.BigIntegerField(db_default=0)  # Any other status from 400 up.
    queued = models.BigIntegerField(db_default=0)
    runs = models.BigIntegerField(db_default=0)  # In run history.
    extra_runs = models.BigIntegerField(db_default=0)  # Runs that `accepted` does not include.
    direct_runs = models.BigIntegerField(db_default=0)  # Runs that bypassed every gateway.
    peak = models.IntegerField(db_default=0)  # The highest usage of a window in the period.

    STEPS = (MINUTE, HOUR)
    SUM_FIELDS = (
        *("requests", "accepted", "rate_limited", "failed", "queued"),
        *("runs", "extra_runs", "direct_runs", *RUN_RESULT_FIELDS),
        *("open_requests", *OUTCOME_FIELDS.values()),
        *("counted_successes", "counted_errors"),  # The classified parts of `accepted`.
    )

    class Meta:
        db_table = "traffic_usage"
        constraints = [
            models.UniqueConstraint(name="usage_key", fields=["step", "token_id", "start"])
        ]


@add_counter_columns
class LatencyRollup(Rollup):
    """A token's latency histogram. It is separate so that scans of `UsageRollup` stay narrow."""

    STEPS = (MINUTE, HOUR)
    SUM_FIELDS = BUCKET_FIELDS

    class Meta:
        constraints = [
            models.UniqueConstraint(name="latency_key", fields=["step", "token_id", "start"])
        ]


@add_counter_columns
class HealthRollup(Rollup):
    """A token's latest results, by the time at which each request or run finished."""

    STEPS = (HEALTH_STEP_SECONDS,)
    SUM_FIELDS = (*OUTCOME_FIELDS.values(), *RUN_RESULT_FIELDS, *BUCKET_FIELDS)

    class Meta:
        constraints = [
            models.UniqueConstraint(name="health_key", fields=["step", "token_id", "start"])
        ]


class CauseRollup(TimestampedRollup):
    """Totals of the requests and runs that have a `FailureCause`."""

    cause = models.TextField()
    route = models.TextField()
    subject = models.TextField()
    address = models.TextField()
    client = models.TextField()
    count = models.BigIntegerField()

    STEPS = (MINUTE, HOUR)
    KEY_FIELDS = ("cause", "route", "subject", "address", "client")
    SUM_FIELDS = ("count",)
    OVERFLOW_STAGES = (("address", "client"), ("route", "subject"))

    class Meta:
        db_table = "traffic_refusals"
        constraints = [
            models.UniqueConstraint(
                name="refusals_key",
                fields=[
                    *("step", "start", "token_id"),
                    *("cause", "route", "subject", "address", "client"),
                ],
            )
        ]


@add_counter_columns
class CallerRollup(TimestampedRollup):
    address = models.TextField()
    client = models.TextField()
    requests = models.BigIntegerField()
    rate_limited = models.BigIntegerField()  # By any limit.

    KEY_FIELDS = ("address", "client")
    SUM_FIELDS = ("requests", "rate_limited", "open_requests", *OUTCOME_FIELDS.values())
    OVERFLOW_STAGES = (("client",), ("address",))

    class Meta:
        db_table = "traffic_calleruse"
        constraints = [
            models.UniqueConstraint(
                name="caller_use_key", fields=["step", "token_id", "start", "address", "client"]
            )
        ]


@add_counter_columns
class RouteRollup(TimestampedRollup):
    method = models.TextField()
    route = models.TextField()
    requests = models.BigIntegerField()
    succeeded = models.BigIntegerField()
    rate_limited = models.BigIntegerField()  # By any limit.

    KEY_FIELDS = ("method", "route")
    SUM_FIELDS = (
        *("requests", "succeeded", "rate_limited", "open_requests"),
        *OUTCOME_FIELDS.values(),
        *BUCKET_FIELDS,
    )
    OVERFLOW_STAGES = (("method",), ("route",))

    class Meta:
        db_table = "traffic_routeuse"
        constraints = [
            models.UniqueConstraint(
                name="route_use_key", fields=["step", "token_id", "start", "method", "route"]
            )
        ]


class WorkflowRollup(Rollup):
    workflow_id = models.TextField()
    runs = models.BigIntegerField()
    failures = models.BigIntegerField()
    credits = models.BigIntegerField()

    KEY_FIELDS = ("workflow_id",)
    SUM_FIELDS = ("runs", "failures", "credits")

    class Meta:
        db_table = "traffic_workflowuse"
        constraints = [
            models.UniqueConstraint(
                name="workflow_use_key", fields=["step", "token_id", "start", "workflow_id"]
            )
        ]
