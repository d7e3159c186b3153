"""Authentication rules for each kind of route."""

from collections.abc import Mapping
from typing import Protocol

from aiohttp import web

from dashboard.demo.sandbox.protocol import (
    STATE_KEY,
    SandboxHttpError,
    build_error,
    get_bearer_token,
)
from dashboard.demo.sandbox.records import SandboxToken, SandboxUser
from dashboard.demo.sandbox.state import SandboxState
from dashboard.demo.sandbox.validation import UUID_PATTERN


class OwnedRecord(Protocol):
    @property
    def user(self) -> SandboxUser: ...


def build_scope_error(request: web.Request) -> SandboxHttpError:
    if request.app[STATE_KEY].is_old_version:
        return build_error(403, "forbidden", "Token not authorized for this workflow")
    message = (
        "This API key is limited to specific workflows, and this request is outside them. "
        "Use a key without a workflow limit for anything else."
    )
    return build_error(403, "forbidden", message)


def require_api_token(request: web.Request) -> SandboxToken:
    """Return the personal token, the only credential that routes under /v1/api/ accept."""
    secret = get_bearer_token(request)
    if secret is None:
        raise build_error(401, "unauthorized", "Missing Authorization: Bearer <token> header")
    token = request.app[STATE_KEY].authenticate_token(secret)
    if token is None:
        raise build_error(401, "unauthorized", "Invalid or inactive API token")
    _check_access(request, token.user, token)
    return token


def authenticate_request(request: web.Request) -> tuple[SandboxUser, SandboxToken | None]:
    nodaro, credential = request.app[STATE_KEY], get_bearer_token(request)
    if credential is None:
        raise build_error(401, "unauthorized", "Authentication required")
    if credential.startswith("ndr_"):
        token = nodaro.authenticate_token(credential)
        if token is None:
            raise build_error(401, "unauthorized", "Invalid or revoked API token")
        _check_access(request, token.user, token)
        return token.user, token
    if user := nodaro.logins.verify_access_token(credential):
        _check_access(request, user, None)
        return user, None
    raise build_error(401, "unauthorized", "Invalid or expired token")


def _check_access(request: web.Request, user: SandboxUser, token: SandboxToken | None) -> None:
    """Apply the account block and the workspace rules, which precede the budget."""
    nodaro = request.app[STATE_KEY]
    if nodaro.is_old_version:
        return
    if user.is_blocked:
        message = "Access has been blocked. If you think this is a mistake, contact support."
        raise build_error(403, "access_blocked", message)
    requested_id = request.headers.get("X-Nodaro-Workspace")
    if requested_id and not UUID_PATTERN.fullmatch(requested_id):
        raise build_error(400, "validation_error", "Workspace header must be a uuid")
    bound_id = token.workspace_id if token else None
    if requested_id and bound_id and requested_id != bound_id:
        raise build_error(400, "token_workspace_mismatch", "The token has another workspace.")
    check_membership(nodaro, requested_id or bound_id)


def check_membership(nodaro: SandboxState, workspace_id: str | None) -> None:
    if workspace_id in nodaro.left_workspace_ids:
        raise build_error(403, "not_a_member", "Not a member of that workspace")


def is_in_scope(request: web.Request, token: SandboxToken | None, workflow_id: str) -> bool:
    """Return whether `token` reaches the workflow. Old servers check only some routes."""
    return token is None or request.app[STATE_KEY].is_old_version or token.can_access(workflow_id)


def require_user(request: web.Request) -> SandboxUser:
    """Return the user of a login or a token. New servers reject a scoped token."""
    user, token = authenticate_request(request)
    if token and token.workflow_ids and not request.app[STATE_KEY].is_old_version:
        raise build_scope_error(request)
    return user


def require_login(
    request: web.Request,
    message: str = "API token management is only available from a logged-in session.",
) -> SandboxUser:
    user = require_user(request)
    if authenticate_request(request)[1]:
        raise build_error(403, "forbidden", message)
    return user


def list_owned[R: OwnedRecord](request: web.Request, records: Mapping[str, R]) -> list[R]:
    user = require_user(request)
    return [record for record in list(records.values()) if record.user is user]


def get_owned[R: OwnedRecord](request: web.Request, records: Mapping[str, R], name: str) -> R:
    """Return the caller's record with the path's `id`, or raise a 404 that mentions `name`."""
    user, record = require_user(request), records.get(request.match_info["id"])
    if record is None or record.user is not user:
        raise build_error(404, "not_found", f"{name} not found")
    return record
