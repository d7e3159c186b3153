"""Routes with their own limits: per user, per credential, per IP address, daily and concurrent."""

import math
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from dashboard.demo.sandbox.authentication import require_user
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    STATE_KEY,
    SandboxHttpError,
    build_error,
    get_bearer_token,
    handle_http_errors,
)
from dashboard.demo.sandbox.records import DAY_SECONDS, generate_id
from dashboard.demo.sandbox.validation import require_type, validate_body

MAX_CONCURRENT_IMPORTS = 4
IMPORT_SECONDS = 30
PER_USER_LIMITS = {
    "/v1/video-overlay": 30,
    "/v1/shot-sequence/resolve": 30,
    "/v1/workflows/{workflow_id}/collaborators": 20,
    "/v1/workspaces/join": 10,
}
PER_CREDENTIAL_LIMITS = {
    "/v1/freecut-export": 10,
    "/v1/characters/{id}/train": 3,
    "/v1/profile/attribution": 5,
}
OLD_OAUTH_REGISTER_LIMIT, NEW_OAUTH_REGISTER_LIMIT = 10, 60
SHOT_LIMIT = 60
# Nodaro does not publish the following limits, or the limit on new organizations.
OLD_SHOT_LIMIT = 20
PER_ADDRESS_LIMITS = {
    ("GET", "/v1/invitations/by-token/{token}"): 20,
    ("GET", "/v1/sso/{provider}"): 20,
}
MAX_ORGANIZATIONS_PER_HOUR = 3
USAGE_ROUTES = ("/v1/orgs/{id}/usage", "/v1/workspaces/{id}/usage")
MAX_USAGE_EXPORTS_PER_MINUTE = 10


def build_rate_limit_error(limit: int) -> SandboxHttpError:
    return build_error(429, "rate_limited", f"Too many requests. Max {limit} per minute.")


async def accept_job(request: web.Request) -> web.Response:
    return web.json_response({"jobId": generate_id()})


def build_per_user_handler(
    path: str, limit: int, seconds: int = 60, handler: Handler = accept_job
) -> Handler:
    """Build a handler whose only rate-limit header is Retry-After on a 429."""

    async def handle_request(request: web.Request) -> web.StreamResponse:
        nodaro, key = request.app[STATE_KEY], f"{path} {require_user(request).id}"
        if nodaro.limiter_down:
            raise build_error(503, "rate_limit_unavailable", "The rate limit cannot be checked.")
        if nodaro.limiter.try_acquire(key, limit, seconds):
            return await handler(request)
        message = f"Too many requests. Limit: {limit} per {seconds}s. Try again later."
        response = build_error(429, "rate_limit_exceeded", message).response
        response.headers["Retry-After"] = str(math.ceil(nodaro.limiter.get_reset_seconds(key)))
        return response

    return handle_request


def limit_per_credential(limit: int) -> Callable[[Handler], Handler]:
    """Return a decorator that gives each credential a bucket of `limit` for the handler."""

    def decorate_handler(handler: Handler) -> Handler:
        async def handle_request(request: web.Request) -> web.StreamResponse:
            require_user(request)
            return await apply_rate_limit(request, get_bearer_token(request), limit, handler)

        return handle_request

    return decorate_handler


def build_per_address_handler(limit: int) -> Handler:
    async def handle_request(request: web.Request) -> web.StreamResponse:
        return await apply_rate_limit(request, request.remote, limit, accept_job)

    return handle_request


async def apply_rate_limit(
    request: web.Request, bucket: str | None, limit: int, handler: Handler
) -> web.StreamResponse:
    """Count the request in the route's `bucket`. Return a response with x-ratelimit-* headers."""
    resource = request.match_info.route.resource
    key = f"{request.method} {resource and resource.canonical} {bucket}"
    limiter = request.app[STATE_KEY].limiter
    accepted = limiter.try_acquire(key, limit)
    reset_seconds = str(math.ceil(limiter.get_reset_seconds(key)))
    if accepted:
        response = await handle_http_errors(request, handler)
    else:
        message = f"Too many requests. Retry in {reset_seconds}s."
        response = build_error(429, "rate_limit_exceeded", message).response
        response.headers["Retry-After"] = reset_seconds
    response.headers["x-ratelimit-limit"] = str(limit)
    response.headers["x-ratelimit-remaining"] = str(limit - limiter.get_used_count(key))
    response.headers["x-ratelimit-reset"] = reset_seconds
    return response


async def show_usage(request: web.Request) -> web.StreamResponse:
    if request.query.get("format") == "csv":
        return await build_per_user_handler("usage exports", MAX_USAGE_EXPORTS_PER_MINUTE)(request)
    require_user(request)
    return web.json_response({"data": []})


async def run_app(request: web.Request) -> web.Response:
    nodaro, key = request.app[STATE_KEY], f"{request.path} {require_user(request).id}"
    seconds_until_midnight = DAY_SECONDS - nodaro.get_time() % DAY_SECONDS
    if not nodaro.limiter.try_acquire(key, nodaro.app_daily_runs, seconds_until_midnight):
        raise build_error(
            429, "rate_limit_exceeded", "The daily run limit of this app has been reached."
        )
    return web.json_response({"executionId": generate_id(), "status": "pending"}, status=202)


async def import_video(request: web.Request) -> web.Response:
    nodaro, user = request.app[STATE_KEY], require_user(request)
    active_imports = [
        (owner, ends_at) for owner, ends_at in nodaro.video_imports if ends_at > nodaro.get_time()
    ]
    if sum(owner is user for owner, _ in active_imports) >= MAX_CONCURRENT_IMPORTS:
        raise build_error(
            429, "too_many_downloads", f"{MAX_CONCURRENT_IMPORTS} imports are already running."
        )
    nodaro.video_imports = [*active_imports, (user, nodaro.get_time() + IMPORT_SECONDS)]
    return web.json_response({"downloadId": generate_id()})


async def register_oauth_client(request: web.Request) -> web.StreamResponse:
    async def create_client(request: web.Request) -> web.Response:
        validate_body(request[BODY_KEY], {"client_name": require_type("string")})
        return web.json_response({"client_id": generate_id()}, status=201)

    if request.app[STATE_KEY].is_old_version:
        return await build_per_address_handler(OLD_OAUTH_REGISTER_LIMIT)(request)
    return await apply_rate_limit(request, request.remote, NEW_OAUTH_REGISTER_LIMIT, create_client)


async def show_shot(request: web.Request) -> web.StreamResponse:
    """Respond with 404. New servers limit each signed-in user, and no anonymous request."""

    async def reject_request(request: web.Request) -> web.Response:
        raise build_error(404, "not_found", "Shot not found")

    if request.app[STATE_KEY].is_old_version:
        return await build_per_address_handler(OLD_SHOT_LIMIT)(request)
    if get_bearer_token(request) is None:
        return await reject_request(request)
    return await build_per_user_handler("shots", SHOT_LIMIT, handler=reject_request)(request)


routes = [
    *(
        web.post(path, build_per_user_handler(path, limit))
        for path, limit in PER_USER_LIMITS.items()
    ),
    *(
        web.post(path, limit_per_credential(limit)(accept_job))
        for path, limit in PER_CREDENTIAL_LIMITS.items()
    ),
    *(
        web.route(method, path, build_per_address_handler(limit))
        for (method, path), limit in PER_ADDRESS_LIMITS.items()
    ),
    *(web.get(path, show_usage) for path in USAGE_ROUTES),
    web.post(
        "/v1/orgs", build_per_user_handler("/v1/orgs", MAX_ORGANIZATIONS_PER_HOUR, seconds=3600)
    ),
    web.post("/v1/app/{slug}/run", run_app),
    web.post("/v1/download-video", import_video),
    web.post("/v1/oauth/register", register_oauth_client),
    web.get("/v1/shots/{id}", show_shot),
]
