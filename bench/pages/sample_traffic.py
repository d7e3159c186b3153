"""A week of traffic of any size, written with set-based SQL, and the rollups that match it."""

import uuid
from datetime import timedelta

from django.db import connection, transaction

from bench.pages.clock import NOW
from dashboard.core.schema import open_database
from dashboard.nodaro.budget import RUN_ROUTE
from dashboard.nodaro.outcomes import Outcome, classify_outcome
from dashboard.tokens.models import Credential, Token
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.latency import BUCKET_BOUNDS_MS, BUCKET_FIELDS, get_bucket_field
from dashboard.traffic.models import HealthRollup, RequestLog
from dashboard.traffic.models.rollups import HEALTH_ROLLUP_TTL, OUTCOME_FIELDS

START_TIME = NOW - timedelta(days=7)
RARE_TOKEN, UNUSED_TOKEN, REVOKED_TOKEN = 8, 9, 10
RARE_REQUEST_COUNT = 60
POLL_ROUTE = "/v1/api/status/:execId"

# Percentage of requests, token, method, route, status, code and cause.
REQUEST_KINDS = [
    *((7, token, "GET", POLL_ROUTE, 200, "", None) for token in range(1, 8)),
    *((3, token, "GET", "/v1/api/workflows", 200, "", None) for token in range(1, 8)),
    *((2, token, "POST", RUN_ROUTE, 202, "", None) for token in range(1, 4)),
    (12, 1, "POST", RUN_ROUTE, 429, "rate_limited", "token_budget"),
    (1, 2, "GET", "/v1/jobs/:id", 404, "not_found", None),
    (1, 2, "POST", RUN_ROUTE, 402, "insufficient_credits", "out_of_credits"),
    (1, 2, "GET", POLL_ROUTE, 500, "internal_error", "upstream_error"),
    (3, None, "POST", "/v1/webhooks/:token", 429, "rate_limited", "webhook"),
    (3, None, "GET", "/v1/me", 401, "unauthorized", "dead_token"),
    (3, None, "GET", "/v1/*", 404, "", None),
]
RARE_REQUEST_KIND = (
    RARE_TOKEN,
    "POST",
    "/v1/download-video",
    429,
    "too_many_downloads",
    "video_imports",
)
OUTCOME_CONDITIONS = {
    Outcome.SUCCESS: "status < 400",
    Outcome.RATE_LIMITED: "status = 429",
    Outcome.OUT_OF_CREDITS: "status = 402",
    Outcome.AUTH_ERROR: "status = 401",
    Outcome.CLIENT_ERROR: "status = 404",
    Outcome.UPSTREAM_ERROR: "status >= 500",
}
LATENCY_BUCKET_SQL = "CASE {} END".format(
    " ".join(
        f"WHEN duration_ms < {bound} THEN {index}" for index, bound in enumerate(BUCKET_BOUNDS_MS)
    )
)

if connection.vendor == "sqlite":
    SERIES_SQL = "WITH RECURSIVE s(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < {} - 1)"
    FROM_MICROSECONDS = "datetime(({0}) / 1000000, 'unixepoch') || printf('.%06d', ({0}) % 1000000)"
    FROM_SECONDS, TO_SECONDS = "datetime({}, 'unixepoch')", "unixepoch({})"
else:
    SERIES_SQL = "WITH s(n) AS (SELECT generate_series(0::bigint, {} - 1))"
    FROM_MICROSECONDS = "to_timestamp(({0}) / 1e6::float)"
    FROM_SECONDS, TO_SECONDS = "to_timestamp({})", "floor(date_part('epoch', {}))::bigint"


def write_traffic(size):
    open_database(upgrade=True)
    _add_tokens()
    with connection.schema_editor() as editor:
        for index in RequestLog._meta.indexes:
            editor.remove_index(RequestLog, index)
    with transaction.atomic():
        _add_kinds()
        _add_requests(size - RARE_REQUEST_COUNT, slot="n * 37 % 100")
        _add_requests(RARE_REQUEST_COUNT, slot="100")
    with connection.schema_editor() as editor:
        for index in RequestLog._meta.indexes:
            editor.add_index(RequestLog, index)
    with transaction.atomic():
        _add_rollups()
    if connection.vendor == "postgresql":
        _execute_sql("VACUUM ANALYZE")


def _execute_sql(statement, values=None):
    with connection.cursor() as cursor:
        cursor.execute(statement, values)


def _add_tokens():
    for pk in range(1, 11):
        token = Token.objects.create(
            nodaro_id=str(uuid.UUID(int=pk, version=4)),
            name=f"token-{pk}",
            prefix=f"ndr_{pk:04x}...",
            rate_limit=120,
            created_at=START_TIME - timedelta(days=1),
        )
        Credential.objects.create(fingerprint=f"{pk:032x}", token=token)
    Token.objects.filter(pk=REVOKED_TOKEN).update(deleted_at=START_TIME + timedelta(days=3))


def _add_kinds():
    _execute_sql(
        "CREATE TEMP TABLE kinds (slot INT PRIMARY KEY, token INT, method TEXT, route TEXT, "
        "status INT, code TEXT, cause TEXT, credential TEXT, prefix TEXT)"
    )
    slots = [kind for percent, *kind in REQUEST_KINDS for _ in range(percent)]
    for slot, kind in enumerate([*slots, RARE_REQUEST_KIND]):
        credential = (f"{kind[0]:032x}", f"ndr_{kind[0]:04x}") if kind[0] else ("", "")
        _execute_sql(
            f"INSERT INTO kinds VALUES ({', '.join(['%s'] * 9)})", [slot, *kind, *credential]
        )


def _add_requests(count, *, slot):
    """Insert `count` evenly spaced requests. The revoked token replaces token 3 for three days."""
    interval_microseconds = (NOW - START_TIME) // timedelta(microseconds=1) // count
    sent_at = FROM_MICROSECONDS.format(
        f"({int(START_TIME.timestamp()) * 10**6} + n * {interval_microseconds}) | 1"
    )
    _execute_sql(f"""
        INSERT INTO traffic_request (sent_at, token_id, credential, prefix, method, route, path,
            address, client, counted, duration_ms, waited_ms, status, code, cause, execution_id,
            organization_id, "limit", long_running, not_queued_reason)
        {SERIES_SQL.format(count)}
        SELECT {sent_at},
            CASE WHEN token = 3 AND n < {count * 3 // 7} THEN {REVOKED_TOKEN} ELSE token END,
            credential, prefix, method, route,
            CASE WHEN route LIKE '%:%' THEN 'a41f' || (n % 7) ELSE '' END,
            '10.0.' || coalesce(token, 0) || '.' || (1 + n / 100 % 2),
            'client-' || coalesce(token, 0),
            route IN ('{RUN_ROUTE}', '/v1/api/workflows'), 20 + n % 170, 0, status, code, cause,
            CASE WHEN status = 202 THEN 'run-' || (100000000 + n) END, '',
            CASE WHEN cause = 'token_budget' THEN 120 END, FALSE, ''
        FROM s, kinds WHERE slot = {slot}
    """)


def _add_rollups():
    _execute_sql(f"""
        CREATE TEMP TABLE minutes AS
        SELECT {TO_SECONDS.format("sent_at")} / 60 * 60 AS minute, coalesce(token_id, 0) AS token,
            method, route, address, client, status, cause, counted,
            CASE cause WHEN 'webhook' THEN path WHEN 'out_of_credits' THEN code ELSE '' END
                AS subject,
            {LATENCY_BUCKET_SQL} AS bucket,
            count(*) AS n, min(sent_at) AS first, max(sent_at) AS last
        FROM traffic_request GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
    """)
    times = {"first_at": "min(first)", "last_at": "max(last)"}
    caller = {"address": "address", "client": "client"}
    accepted, runs = (
        _build_conditional_sum("counted AND status != 429"),
        _build_conditional_sum("status = 202"),
    )
    outcomes = {
        OUTCOME_FIELDS[outcome]: _build_conditional_sum(condition)
        for outcome, condition in OUTCOME_CONDITIONS.items()
    }
    latency = {
        name: _build_conditional_sum(f"bucket = {index}")
        for index, name in enumerate(BUCKET_FIELDS)
    }
    for step in (60, 3600):
        usage = {
            "requests": "sum(n)",
            "accepted": accepted,
            "rate_limited": _build_conditional_sum("cause = 'token_budget'"),
            "failed": _build_conditional_sum(
                "status >= 400 AND coalesce(cause, '') != 'token_budget'"
            ),
            "runs": runs,
            "finished_runs": runs,
            "counted_successes": _build_conditional_sum("counted AND status < 400"),
            "counted_errors": _build_conditional_sum("counted AND status = 402"),
            **outcomes,
            "peak": f"({accepted} * 60 + {step} - 1) / {step}",
        }
        _insert_rollup("usage", step, {}, usage)
        _insert_rollup("latencyrollup", step, {}, latency)
        route = "CASE WHEN cause IN ('webhook', 'video_imports') THEN route ELSE '' END"
        keys = {"cause": "cause", "route": route, "subject": "subject", **caller}
        _insert_rollup(
            "refusals", step, keys, {"count": "sum(n)", **times}, where="cause IS NOT NULL"
        )
    totals = {"requests": "sum(n)", "rate_limited": _build_conditional_sum("status = 429"), **times}
    totals |= outcomes
    _insert_rollup("calleruse", 3600, caller, totals)
    totals["succeeded"] = _build_conditional_sum("status < 300")
    _insert_rollup("routeuse", 3600, {"method": "method", "route": "route"}, totals | latency)
    totals = {"runs": runs, "failures": "0", "credits": f"4 * {runs}"}
    _insert_rollup(
        "workflowuse", 3600, {"workflow_id": "'workflow-' || token"}, totals, "status = 202"
    )
    _add_health_rollups()

    opened_at = TO_SECONDS.format("start")
    _execute_sql(f"""
        INSERT INTO traffic_window (token_id, opened_at, ends_at, accepted, confirmed)
        SELECT token_id, {opened_at}, {opened_at} + 60, accepted, TRUE
        FROM traffic_usage WHERE step = 60 AND token_id > 0 AND accepted > 0
    """)
    _execute_sql("""
        INSERT INTO traffic_run (id, token_id, token_nodaro_id, workflow_id, status, credits,
            created_at, started_at, seen_at, via, finished_at, failure_reason, is_backfilled)
        SELECT execution_id, token_id, 'id-' || token_id, 'workflow-' || token_id, 'completed', 4,
            sent_at, sent_at, sent_at, 'gateway', sent_at, '', FALSE
        FROM traffic_request WHERE execution_id IS NOT NULL
    """)
    _execute_sql("""
        INSERT INTO traffic_activity (token_id, first_seen_at, seen_at, accepted_at)
        SELECT token, min(first), max(last), max(CASE WHEN status < 300 THEN last END)
        FROM minutes WHERE token > 0 GROUP BY token
    """)


def _add_health_rollups():
    """Fill `HealthRollup` for its whole retention, from the requests of that period."""
    accumulator = RollupAccumulator()
    for row in RequestLog.objects.filter(sent_at__gte=NOW - HEALTH_ROLLUP_TTL).exclude(token=None):
        outcome = classify_outcome(status=row.status, code=row.code, cause=row.cause)
        sums = {OUTCOME_FIELDS[outcome]: 1, get_bucket_field(row.duration_ms): 1}
        timestamp = row.sent_at.timestamp()
        accumulator.add_totals(HealthRollup, row.token_id, (timestamp, timestamp), **sums)
    accumulator.save_rollups()


def _build_conditional_sum(condition):
    return f"sum(CASE WHEN {condition} THEN n ELSE 0 END)"


def _insert_rollup(table, step, keys, totals, where="TRUE"):
    start = FROM_SECONDS.format(f"minute / {step} * {step}")
    keys = {"start": start, "token_id": "token", **keys}
    columns = {**keys, "step": str(step), **totals}
    _execute_sql(f"""
        INSERT INTO traffic_{table} ({", ".join(columns)})
        SELECT {", ".join(columns.values())} FROM minutes WHERE {where}
        GROUP BY {", ".join(str(position + 1) for position in range(len(keys)))}
    """)
