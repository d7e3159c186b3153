"""Helpers that all routes share: error shapes, timestamps and body parsing."""

import json
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from dashboard.demo.sandbox.state import SandboxState

STATE_KEY = web.AppKey("nodaro", SandboxState)
BODY_KEY = web.RequestKey[Any]("body")
IGNORE_PATCH_KEY = web.RequestKey("ignored", bool)
SUPABASE_PATH = "/supabase"
MISSING: Any = object()


class SandboxHttpError(Exception):
    """An error response, raised from a route handler or any function that it calls."""

    def __init__(self, status: int, body: object) -> None:
        self.response = web.json_response(body, status=status)


def build_error(status: int, code: str, message: str, **extra_fields: object) -> SandboxHttpError:
    return SandboxHttpError(status, {"error": {"code": code, "message": message, **extra_fields}})


def build_framework_error(status: int, message: str, **extra_fields: object) -> SandboxHttpError:
    phrase = "Payload Too Large" if status == 413 else HTTPStatus(status).phrase
    return SandboxHttpError(
        status, {"statusCode": status, "error": phrase, "message": message, **extra_fields}
    )


def render_web_app(status: int = 200) -> web.Response:
    return render_page("<p>This stand-in for Nodaro has an API and no web app.</p>", status)


def render_page(content: str, status: int = 200) -> web.Response:
    html = f'<!doctype html><html lang="en"><title>Sandbox</title><main>{content}</main></html>'
    return web.Response(text=html, status=status, content_type="text/html")


def format_timestamp(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).isoformat()


def get_bearer_token(request: web.Request) -> str | None:
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    return credential if scheme == "Bearer" else None


async def parse_body(request: web.Request) -> Any:
    try:
        text = (await request.read()).decode(errors="replace")
    except web.HTTPRequestEntityTooLarge:
        raise build_framework_error(
            413, "Request body is too large", code="FST_ERR_CTP_BODY_TOO_LARGE"
        ) from None
    if not text:
        return MISSING
    if request.content_type == "text/plain":
        return text
    if request.content_type == "application/x-www-form-urlencoded":
        return dict(await request.post())
    if request.content_type != "application/json":
        raise build_framework_error(
            415, "Unsupported Media Type", code="FST_ERR_CTP_INVALID_MEDIA_TYPE"
        )
    try:
        return json.loads(text)
    except ValueError:
        message = "Body is not valid JSON but content-type is set to 'application/json'"
        raise build_framework_error(400, message, code="FST_ERR_CTP_INVALID_JSON_BODY") from None


@web.middleware
async def handle_http_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except SandboxHttpError as error:
        return error.response
