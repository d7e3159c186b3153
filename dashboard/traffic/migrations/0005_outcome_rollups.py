from typing import Any

from django.db import migrations, models
from django.db.migrations.operations.base import Operation

OUTCOMES = [
    f"outcome_{name}"
    for name in (
        *("success", "rate_limited", "out_of_credits", "auth_error"),
        *("client_error", "upstream_error", "gateway_error"),
    )
]
RUN_RESULTS = ["finished_runs", "failed_runs"]
LATENCY_BUCKETS = [f"latency_{index}" for index in range(48)]


def add_counters(model_name: str, table: str, names: list[str]) -> Operation:
    """Add columns in place. On SQLite, `AddField` would copy the table once per column."""
    return migrations.RunSQL(
        [f"ALTER TABLE {table} ADD COLUMN {name} integer DEFAULT 0 NOT NULL" for name in names],
        [f"ALTER TABLE {table} DROP COLUMN {name}" for name in names],
        state_operations=[
            migrations.AddField(model_name, name, models.IntegerField(db_default=0))
            for name in names
        ],
    )


def create_rollup(model_name: str, constraint_name: str, names: list[str]) -> Operation:
    primary_key: Any = models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )
    unique_key = models.UniqueConstraint(fields=("step", "token_id", "start"), name=constraint_name)
    return migrations.CreateModel(
        model_name,
        [
            ("id", primary_key),
            ("step", models.IntegerField()),
            ("start", models.DateTimeField()),
            ("token_id", models.BigIntegerField()),
            *((name, models.IntegerField(db_default=0)) for name in names),
        ],
        options={"constraints": [unique_key]},
    )


class Migration(migrations.Migration):
    dependencies = [("traffic", "0004_request_timing")]

    # Existing rows get 0 for every outcome, so their requests read as unclassified.
    operations = [
        add_counters(
            "UsageRollup",
            "traffic_usage",
            ["open_requests", *OUTCOMES, *RUN_RESULTS, "counted_successes", "counted_errors"],
        ),
        add_counters(
            "RouteRollup", "traffic_routeuse", ["open_requests", *OUTCOMES, *LATENCY_BUCKETS]
        ),
        add_counters("CallerRollup", "traffic_calleruse", ["open_requests", *OUTCOMES]),
        create_rollup("LatencyRollup", "latency_key", LATENCY_BUCKETS),
        create_rollup("HealthRollup", "health_key", [*OUTCOMES, *RUN_RESULTS, *LATENCY_BUCKETS]),
    ]
