"""Single-node jobs, which hold their credits from arrival."""

from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import get_owned, list_owned, require_user
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    STATE_KEY,
    SandboxHttpError,
    build_error,
    format_timestamp,
)
from dashboard.demo.sandbox.records import SandboxJob
from dashboard.demo.sandbox.routes.limits import limit_per_credential

routes = web.RouteTableDef()

IMAGE_CREDITS = 10
JOB_WRITE_LIMIT = 120


def get_requested_job(request: web.Request) -> SandboxJob:
    return get_owned(request, request.app[STATE_KEY].ledger.jobs, "Job")


def serialize_job_status(job: SandboxJob, now: float) -> dict[str, Any]:
    is_completed = job.get_status(now) == "completed"
    return dict.fromkeys(("error_message", "error_detail", "error_hint")) | {
        "id": job.id,
        "status": job.get_status(now),
        "progress": 100 * is_completed,
        "output_data": {} if is_completed else None,
        "credit_status": job.get_credit_status(now),
    }


def serialize_job(job: SandboxJob, now: float) -> dict[str, Any]:
    completed_at = job.get_completed_at(now)
    charged = job.charged_credits if now >= job.ends_at else None
    return serialize_job_status(job, now) | {
        "input_data": {},
        "created_at": format_timestamp(job.created_at),
        "started_at": format_timestamp(completed_at and job.created_at),
        "completed_at": format_timestamp(completed_at),
        "user_id": job.user.id,
        "credits": job.held_credits,
        "job_type": "generate-image" if completed_at else None,
        "source": job.source,
        "source_detail": "orchestrator" if job.source == "internal" else None,
        "credits_charged": charged,
        "credits_held": job.held_credits,
        "credits_released": None if charged is None else (job.held_credits or 0) - charged,
        "favorited": False,
        **dict.fromkeys(("session_id", "coverUrl", "rating")),
    }


@routes.post("/v1/generate-image")
async def generate_image(request: web.Request) -> web.Response:
    nodaro, user = request.app[STATE_KEY], require_user(request)
    if message := nodaro.describe_credit_shortfall(IMAGE_CREDITS):
        error = {"code": "insufficient_credits", "message": message}
        raise SandboxHttpError(
            402, {"error": error, "required": IMAGE_CREDITS, "balance": nodaro.credit_balance}
        )
    ends_at = nodaro.get_time() + nodaro.run_seconds
    job = nodaro.ledger.add_job(user, IMAGE_CREDITS, source="api", ends_at=ends_at)
    return web.json_response({"jobId": job.id})


@routes.get("/v1/jobs")
async def list_jobs(request: web.Request) -> web.Response:
    nodaro = request.app[STATE_KEY]
    jobs = reversed(list_owned(request, nodaro.ledger.jobs))
    rows = [serialize_job(job, nodaro.get_time()) for job in jobs]
    return web.json_response({"data": rows, "next": None, "previous": None})


@routes.get("/v1/jobs/status")
async def list_job_statuses(request: web.Request) -> web.Response:
    nodaro, job_ids = request.app[STATE_KEY], request.query.get("ids", "").split(",")
    jobs = [job for job in list_owned(request, nodaro.ledger.jobs) if job.id in job_ids]
    return web.json_response(
        {"jobs": [serialize_job_status(job, nodaro.get_time()) for job in jobs]}
    )


@routes.get("/v1/jobs/{id}")
async def show_job(request: web.Request) -> web.Response:
    job, now = get_requested_job(request), request.app[STATE_KEY].get_time()
    return web.json_response({"data": serialize_job(job, now)})


@routes.get("/v1/jobs/{id}/status")
async def show_job_status(request: web.Request) -> web.Response:
    job, now = get_requested_job(request), request.app[STATE_KEY].get_time()
    timestamps = {"completed_at": format_timestamp(job.get_completed_at(now))}
    return web.json_response({"data": serialize_job_status(job, now) | timestamps})


@routes.patch("/v1/jobs/{id}")
@limit_per_credential(JOB_WRITE_LIMIT)
async def update_job(request: web.Request) -> web.StreamResponse:
    body = request[BODY_KEY]
    if not (isinstance(body, dict) and body.keys() & {"title", "cover"}):
        message = "Send title, cover, or both"
        issues = [{"path": "(root)", "message": message}]
        raise build_error(400, "validation_error", message, issues=issues)
    return await show_job(request)


@routes.delete("/v1/jobs/{id}")
@limit_per_credential(JOB_WRITE_LIMIT)
async def delete_job(request: web.Request) -> web.Response:
    del request.app[STATE_KEY].ledger.jobs[get_requested_job(request).id]
    return web.json_response({"success": True})
