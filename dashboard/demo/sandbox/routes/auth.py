"""Supabase Auth, with a one-page mock of Google sign-in."""

from hashlib import sha256
from html import escape
from typing import Any

from aiohttp import web
from yarl import URL

from dashboard.demo.sandbox.logins import SandboxGoogleFlow, SandboxRefreshError, encode_base64url
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    STATE_KEY,
    SUPABASE_PATH,
    SandboxHttpError,
    get_bearer_token,
    render_page,
)
from dashboard.demo.sandbox.records import generate_id
from dashboard.demo.sandbox.state import SandboxState

routes = web.RouteTableDef()

AUTH_PATH = SUPABASE_PATH + "/auth/v1"
FLOW_TTL_SECONDS = 300


def build_auth_error(status: int, code: str) -> SandboxHttpError:
    message = code.replace("_", " ").capitalize()
    return SandboxHttpError(status, {"code": status, "error_code": code, "msg": message})


def require_api_key(request: web.Request) -> SandboxState:
    nodaro = request.app[STATE_KEY]
    if request.headers.get("apikey") != nodaro.anon_key:
        raise SandboxHttpError(401, {"message": "Invalid API key"})
    return nodaro


def build_redirect(url: URL | str) -> web.Response:
    return web.Response(status=302, headers={"Location": str(url)})


def grant_by_password(nodaro: SandboxState, body: dict[str, Any]) -> dict[str, Any]:
    if not nodaro.password_sign_in:
        raise build_auth_error(422, "email_provider_disabled")
    for user in nodaro.users:
        if (user.email, user.password) == (str(body.get("email")).lower(), body.get("password")):
            return nodaro.logins.start_login(user)
    raise build_auth_error(400, "invalid_credentials")


def grant_by_refresh_token(nodaro: SandboxState, body: dict[str, Any]) -> dict[str, Any]:
    if not body.get("refresh_token"):
        raise build_auth_error(400, "validation_failed")
    try:
        return nodaro.logins.refresh_login(body["refresh_token"])
    except SandboxRefreshError as error:
        raise build_auth_error(400, str(error)) from None


def grant_by_pkce(nodaro: SandboxState, body: dict[str, Any]) -> dict[str, Any]:
    code, verifier = str(body.get("auth_code")), str(body.get("code_verifier"))
    flow = nodaro.logins.google_flows.get(code)
    if flow is None or flow.user is None:
        raise build_auth_error(404, "flow_state_not_found")
    if nodaro.get_time() - flow.started_at > FLOW_TTL_SECONDS:
        raise build_auth_error(422, "flow_state_expired")
    if encode_base64url(sha256(verifier.encode()).digest()) != flow.challenge:
        raise build_auth_error(400, "bad_code_verifier")
    del nodaro.logins.google_flows[code]
    return nodaro.logins.start_login(flow.user)


GRANTS = {
    "password": grant_by_password,
    "refresh_token": grant_by_refresh_token,
    "pkce": grant_by_pkce,
}


@routes.get(AUTH_PATH + "/settings")
async def show_settings(request: web.Request) -> web.Response:
    nodaro = require_api_key(request)
    return web.json_response(
        {"external": {"email": nodaro.password_sign_in, "google": nodaro.google_sign_in}}
    )


@routes.post(AUTH_PATH + "/token")
async def issue_token(request: web.Request) -> web.Response:
    nodaro, grant = require_api_key(request), GRANTS.get(request.query.get("grant_type", ""))
    if grant is None or not isinstance(request[BODY_KEY], dict):
        raise build_auth_error(400, "validation_failed")
    return web.json_response(grant(nodaro, request[BODY_KEY]))


@routes.post(AUTH_PATH + "/logout")
async def end_login(request: web.Request) -> web.Response:
    logins = require_api_key(request).logins
    current_login = logins.find_unexpired_login(get_bearer_token(request) or "")
    if current_login is None or current_login.end_reason:
        raise build_auth_error(403, "session_not_found" if current_login else "bad_jwt")
    user_logins = [login for login in logins.live if login.user is current_login.user]
    for login in [current_login] if request.query.get("scope") == "local" else user_logins:
        login.end_reason = "refresh_token_not_found"
    return web.Response(status=204)


@routes.get(AUTH_PATH + "/authorize")
async def start_authorization(request: web.Request) -> web.Response:
    nodaro, query = request.app[STATE_KEY], request.query
    flow_type = (query.get("provider"), query.get("code_challenge_method", "").lower())
    if (
        not nodaro.google_sign_in
        or flow_type != ("google", "s256")
        or "code_challenge" not in query
    ):
        raise build_auth_error(400, "validation_failed")
    requested_url = query.get("redirect_to", "")
    redirect_to = (
        requested_url if URL(requested_url).host == "127.0.0.1" else f"http://{request.host}/"
    )
    code = generate_id()
    nodaro.logins.google_flows[code] = SandboxGoogleFlow(
        redirect_to, query["code_challenge"], nodaro.get_time()
    )
    return build_redirect(f"/google/{code}")


@routes.get("/google/{code}")
async def choose_account(request: web.Request) -> web.Response:
    choices = {user.id: f"Continue as {user.email}" for user in request.app[STATE_KEY].users}
    links = (
        f'<li><a href="{escape(request.path)}/{choice}">{escape(label)}</a></li>'
        for choice, label in (choices | {"cancel": "Cancel"}).items()
    )
    return render_page(f"<h1>Choose a sample account</h1><ul>{''.join(links)}</ul>")


@routes.get("/google/{code}/{choice}")
async def return_from_google(request: web.Request) -> web.Response:
    nodaro, code = request.app[STATE_KEY], request.match_info["code"]
    flow = nodaro.logins.google_flows.get(code)
    if flow is None:
        raise build_auth_error(404, "flow_state_not_found")
    flow.user = next(
        (user for user in nodaro.users if user.id == request.match_info["choice"]), None
    )
    error_query = {"error": "access_denied", "error_description": "The sign-in was cancelled"}
    return build_redirect(
        URL(flow.redirect_to).update_query({"code": code} if flow.user else error_query)
    )
