"""The credit balance, history and usage summary, which exist only on Cloud."""

from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import require_user
from dashboard.demo.sandbox.ledger import SandboxCreditEntry, SandboxLedger
from dashboard.demo.sandbox.protocol import BODY_KEY, STATE_KEY, build_error, format_timestamp
from dashboard.demo.sandbox.records import DAY_SECONDS, SandboxJob
from dashboard.demo.sandbox.routes.site import build_not_found_error
from dashboard.demo.sandbox.validation import (
    parse_page_limit,
    parse_timestamp,
    require_range,
    require_type,
    validate_body,
)

routes = web.RouteTableDef()

MODEL_NAME = "nano-banana"
MAX_MODEL_IDS = 5000
DEFAULT_SUMMARY_DAYS = 30


def get_ledger(request: web.Request) -> SandboxLedger:
    require_user(request)
    if request.app[STATE_KEY].edition != "cloud":
        raise build_not_found_error(request)
    return request.app[STATE_KEY].ledger


def parse_bound(
    request: web.Request, name: str, *, date_offset: float | None = None
) -> float | None:
    """Return query parameter `name` in epoch seconds. A bare date requires `date_offset`."""
    if (text := request.query.get(name)) is None:
        return None
    timestamp, offset = parse_timestamp(text), 0 if "T" in text else date_offset
    if timestamp is None or offset is None:
        raise build_error(400, "validation_error", "Invalid ISO datetime")
    return timestamp + offset


def list_entries(
    ledger: SandboxLedger, start: float | None, end: float | None
) -> list[SandboxCreditEntry]:
    """Return the entries from `start` to `end` inclusive, newest first."""
    return [
        entry
        for entry in reversed(ledger.entries)
        if (start is None or entry.at >= start) and (end is None or entry.at <= end)
    ]


def serialize_entry_job(job: SandboxJob, now: float) -> dict[str, Any]:
    completed_at = job.get_completed_at(now)
    return {
        "id": job.id,
        "type": "generate-image" if completed_at else None,
        "status": job.get_status(now),
        "startedAt": format_timestamp(completed_at and job.created_at),
        "completedAt": format_timestamp(completed_at),
        "durationMs": completed_at and round(1000 * (completed_at - job.created_at)),
        "workflowId": job.workflow_id,
        "sessionId": None,
    }


def serialize_entry(entry: SandboxCreditEntry, now: float) -> dict[str, Any]:
    job = entry.job
    return {
        "id": entry.id,
        "at": format_timestamp(entry.at),
        "kind": entry.kind,
        "source": "one_time_purchase" if entry.kind == "purchase" else entry.kind,
        "amount": entry.amount,
        "balanceAfter": entry.balance_after,
        "pool": "topup",
        "description": {"purchase": "Top-up", "refund": "Unused job reservation"}.get(
            entry.kind, f"Job {job and job.id}: {MODEL_NAME}"
        ),
        "model": job and MODEL_NAME,
        "provider": job and "reserved",
        "charge": entry.get_charge(now),
        "status": job.get_credit_status(now) if job and entry.kind == "usage" else None,
        "job": job and serialize_entry_job(job, now),
        "receiptUrl": None,
    }


def sum_entries(entries: list[SandboxCreditEntry], now: float) -> dict[str, int]:
    charges = [charge for entry in entries if (charge := entry.get_charge(now))]
    purchased = sum(entry.amount for entry in entries if entry.kind == "purchase")
    return {"used": sum(charges), "purchased": purchased, "runs": len(charges)}


@routes.get("/v1/credits/balance")
async def show_balance(request: web.Request) -> web.Response:
    ledger = get_ledger(request)
    amounts = {"total": ledger.balance, "subscription": 0, "topup": ledger.balance}
    effective_tier = "payg" if ledger.balance or ledger.entries else "free"
    return web.json_response({**amounts, "tier": "free", "effectiveTier": effective_tier})


@routes.get("/v1/credits/history")
async def list_history(request: web.Request) -> web.Response:
    ledger, kind = get_ledger(request), request.query.get("kind")
    limit = parse_page_limit(request, default=50, maximum=100)
    entries = list_entries(ledger, parse_bound(request, "from"), parse_bound(request, "to"))
    if cursor := request.query.get("cursor"):
        entry_ids = [entry.id for entry in entries]
        if (cursor_id := cursor.partition("|")[2]) not in entry_ids:
            raise build_error(400, "validation_error", "cursor is not one this route gave")
        entries = entries[entry_ids.index(cursor_id) + 1 :]
    page = [entry for entry in entries if kind in (None, entry.kind)][:limit]
    rows = [serialize_entry(entry, ledger.clock()) for entry in page]
    next_cursor = f"{rows[-1]['at']}|{rows[-1]['id']}" if len(rows) == limit else None
    return web.json_response({"data": rows, "nextCursor": next_cursor})


@routes.get("/v1/credits/usage-summary")
async def show_usage_summary(request: web.Request) -> web.Response:
    """Respond with the totals and daily buckets, without the breakdowns by model or workflow."""
    ledger = get_ledger(request)
    now = ledger.clock()
    end = parse_bound(request, "to", date_offset=DAY_SECONDS - 0.001) or now
    start = parse_bound(request, "from", date_offset=0) or end - DEFAULT_SUMMARY_DAYS * DAY_SECONDS
    entries = list_entries(ledger, start, end)
    totals = sum_entries(entries, now)
    buckets = [
        {
            "bucket": str(format_timestamp(day * DAY_SECONDS))[:10],
            **sum_entries([entry for entry in entries if entry.at // DAY_SECONDS == day], now),
        }
        for day in range(int(start // DAY_SECONDS), int(end // DAY_SECONDS) + 1)
    ]
    average = totals["used"] / (totals["runs"] or 1)
    data = {
        "period": {"from": format_timestamp(start), "to": format_timestamp(end), "bucket": "day"},
        "totals": {**totals, "granted": 0, "refunded": 0, "avgPerRun": average},
        "overTime": buckets,
        "truncated": False,
        "partial": False,
    }
    return web.json_response({"data": data})


@routes.post("/v1/credits/model-costs")
async def list_model_costs(request: web.Request) -> web.Response:
    """Report every model as unknown."""
    get_ledger(request)
    schema = {"models": require_type("array", require_range(1, MAX_MODEL_IDS))}
    models = validate_body(request[BODY_KEY], schema)["models"]
    return web.json_response({"data": {}, "missing": models, "errors": []})
