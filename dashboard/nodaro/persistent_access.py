"""Listing and removal of persistent access: resources that outlive the token that created them.

The schemas omit trigger secrets, and a webhook URL is reduced to its origin in this module.
"""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from urllib.parse import urlsplit

import msgspec

from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import NodaroError, NodaroHttpError, UnexpectedResponseError
from dashboard.nodaro.schemas import NodaroSchema, NodaroWorkflow, ResponseEnvelope

MAX_LISTED_WORKFLOWS = 500
MAX_CONCURRENT_REQUESTS = 8
TRIGGER_SCAN_TIMEOUT_SECONDS = 20
ID_PATTERN = re.compile(r"[\w-]{1,64}", re.ASCII)
HOST_PATTERN = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.IGNORECASE)


class AccessKind(StrEnum):
    WEBHOOK_ENDPOINT = "webhook"
    TRIGGER = "trigger"
    DEVELOPER_APP = "developer-app"
    CONNECTED_APP = "connected-app"


REMOVAL_ROUTES = {
    AccessKind.WEBHOOK_ENDPOINT: ("DELETE", "/v1/webhook-endpoints/{id}"),
    AccessKind.TRIGGER: ("DELETE", "/v1/workflow-triggers/{id}"),
    AccessKind.DEVELOPER_APP: ("DELETE", "/v1/developer-apps/{id}"),
    AccessKind.CONNECTED_APP: ("POST", "/v1/me/connected-apps/{id}/revoke"),
}


class ExposedSecret(StrEnum):
    """What an unscoped token can do with an item's secret, whoever created the item."""

    ENDPOINT_URL_AND_SIGNING_SECRET = "endpoint"
    TRIGGER_URL = "trigger"
    CLIENT_SECRET = "client"


@dataclass(frozen=True, kw_only=True)
class AccessItem:
    kind: AccessKind
    id: str
    name: str
    """The endpoint's origin, the trigger's workflow or the app's name. Untrusted text."""
    detail: str = ""
    """The trigger's type or the app's scopes. Untrusted text."""
    created_at: datetime
    changed_at: datetime | None = None
    is_active: bool = True
    exposed_secret: ExposedSecret | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.id}"


@dataclass(frozen=True, kw_only=True)
class AccessListing:
    """The items of one kind. There may be more unless `is_complete`."""

    kind: AccessKind
    items: list[AccessItem] = field(default_factory=list)
    error: NodaroError | None = None
    unchecked_workflow_count: int = 0
    is_truncated: bool = False

    @property
    def is_complete(self) -> bool:
        return not (self.error or self.unchecked_workflow_count or self.is_truncated)


class _Endpoint(NodaroSchema, frozen=True):
    id: str
    url: str
    is_active: bool
    created_at: datetime
    updated_at: datetime | None = None
    secret_created_at: datetime | None = None


class _TriggerRow(msgspec.Struct, frozen=True):
    id: str
    workflow_id: str
    type: str
    is_active: bool
    created_at: datetime


class _Trigger(NodaroSchema, frozen=True):
    id: str
    workflow_id: str
    type: str
    is_active: bool
    created_at: datetime


class _DeveloperApp(NodaroSchema, frozen=True):
    id: str
    name: str
    created_at: datetime
    updated_at: datetime | None = None
    scopes_requested: list[str] | None = None


class _ConnectedApp(NodaroSchema, frozen=True):
    authorization_id: str
    name: str | None
    connected_at: datetime
    scopes: list[str] | None = None


class _ConnectedApps(NodaroSchema, frozen=True):
    apps: list[_ConnectedApp]


class _RemovalResponse(NodaroSchema, frozen=True):
    success: bool = False
    ok: bool = False


def list_access(api: NodaroApi) -> list[AccessListing]:
    """Return one listing per kind. A failed call is reported in its listing, not raised."""
    return [
        _build_listing(AccessKind.WEBHOOK_ENDPOINT, _list_endpoints, api),
        _scan_triggers(api),
        _build_listing(AccessKind.DEVELOPER_APP, _list_developer_apps, api),
        _build_listing(AccessKind.CONNECTED_APP, _list_connected_apps, api),
    ]


def delete_access_item(api: NodaroApi, kind: AccessKind, item_id: str) -> bool:
    """Remove the item, and return False if it did not exist. `item_id` must match `ID_PATTERN`."""
    method, path = REMOVAL_ROUTES[kind]
    try:
        response = api.send_request(
            method, path.format(id=item_id), _RemovalResponse, body={} if method == "POST" else None
        )
    except NodaroError as error:
        if _is_missing_resource(error):
            return False
        raise
    if not (response.success or response.ok):
        raise UnexpectedResponseError(200)
    return True


def is_scope_enforced(api: NodaroApi) -> bool:
    """Return whether the server is known to enforce a token's scope outside /v1/api/.

    No route reports this. The servers that do also include `workspaceId` in each token.
    """
    tokens = api.send_request("GET", "/v1/api-tokens", ResponseEnvelope[list[dict[str, object]]])
    return any("workspaceId" in token for token in tokens.data)


def extract_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, or "" if it is not a valid HTTP URL."""
    try:
        parts = urlsplit(url.replace("\\", "/"))  # WHATWG URL parsers treat "\" as "/".
    except ValueError:
        return ""
    host = parts.netloc.rpartition("@")[2]
    is_valid = parts.scheme in ("http", "https") and HOST_PATTERN.fullmatch(host)
    return f"{parts.scheme}://{host}" if is_valid else ""


def _build_listing(
    kind: AccessKind, list_items: Callable[[NodaroApi], list[AccessItem]], api: NodaroApi
) -> AccessListing:
    try:
        return AccessListing(kind=kind, items=list_items(api))
    except NodaroError as error:
        return AccessListing(kind=kind, error=error)


def _list_endpoints(api: NodaroApi) -> list[AccessItem]:
    response = api.send_request("GET", "/v1/webhook-endpoints", ResponseEnvelope[list[_Endpoint]])
    return [
        AccessItem(
            kind=AccessKind.WEBHOOK_ENDPOINT,
            id=row.id,
            name=extract_origin(row.url) or row.id,
            created_at=row.created_at,
            changed_at=max(filter(None, [row.updated_at, row.secret_created_at]), default=None),
            is_active=row.is_active,
            exposed_secret=ExposedSecret.ENDPOINT_URL_AND_SIGNING_SECRET,
        )
        for row in response.data
    ]


def _list_developer_apps(api: NodaroApi) -> list[AccessItem]:
    response = api.send_request("GET", "/v1/developer-apps", ResponseEnvelope[list[_DeveloperApp]])
    return [
        AccessItem(
            kind=AccessKind.DEVELOPER_APP,
            id=row.id,
            name=row.name,
            detail=", ".join(row.scopes_requested or []),
            created_at=row.created_at,
            changed_at=row.updated_at,
            exposed_secret=ExposedSecret.CLIENT_SECRET,
        )
        for row in response.data
    ]


def _list_connected_apps(api: NodaroApi) -> list[AccessItem]:
    return [
        AccessItem(
            kind=AccessKind.CONNECTED_APP,
            id=row.authorization_id,
            name=row.name or row.authorization_id,
            detail=", ".join(row.scopes or []),
            created_at=row.connected_at,
        )
        for row in api.send_request("GET", "/v1/me/connected-apps", _ConnectedApps).apps
    ]


def _scan_triggers(api: NodaroApi) -> AccessListing:
    try:
        workflows = api.list_workflows()
        results, error = _fetch_workflow_triggers(api, workflows)
    except NodaroError as list_error:
        return AccessListing(kind=AccessKind.TRIGGER, error=list_error)
    rows: list[_Trigger | _TriggerRow] = [row for result in results for row in result or []]
    # Supabase adds the triggers of unlisted workflows. A closed table can look empty, so its
    # response never proves that the listing is complete.
    with suppress(NodaroError):
        query = {"select": ",".join(_TriggerRow.__struct_fields__), "order": "created_at.desc"}
        rows += api.select_own_rows("workflow_triggers", list[_TriggerRow], query=query)
    names = {workflow.id: workflow.name for workflow in workflows}
    items = {
        row.id: AccessItem(
            kind=AccessKind.TRIGGER,
            id=row.id,
            name=names.get(row.workflow_id, row.workflow_id),
            detail=row.type,
            created_at=row.created_at,
            is_active=row.is_active,
            exposed_secret=ExposedSecret.TRIGGER_URL if row.type == "webhook" else None,
        )
        for row in rows
    }
    return AccessListing(
        kind=AccessKind.TRIGGER,
        items=list(items.values()),
        error=error,
        unchecked_workflow_count=results.count(None),
        is_truncated=len(workflows) >= MAX_LISTED_WORKFLOWS,
    )


def _fetch_workflow_triggers(
    api: NodaroApi, workflows: Sequence[NodaroWorkflow]
) -> tuple[list[list[_Trigger] | None], NodaroError | None]:
    """Return each workflow's triggers, or None if they were not read, and the first error."""
    # A fixed JWT keeps the worker threads from using the caller's database.
    jwt = api.access_token()
    worker_api = NodaroApi(api.instance, api.account_id, lambda rejected=None: jwt)
    deadline = time.monotonic() + TRIGGER_SCAN_TIMEOUT_SECONDS
    errors: list[NodaroError] = []

    def fetch_triggers(workflow: NodaroWorkflow) -> list[_Trigger] | None:
        if len(errors) >= MAX_CONCURRENT_REQUESTS or time.monotonic() >= deadline:
            return None
        path = f"/v1/workflows/{workflow.id}/triggers"
        try:
            return worker_api.send_request("GET", path, ResponseEnvelope[list[_Trigger]]).data
        except NodaroError as error:
            if _is_missing_resource(error):  # The workflow was deleted after it was listed.
                return []
            errors.append(error)
            return None

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        results = list(executor.map(fetch_triggers, workflows))
    return results, next(iter(errors), None)


def _is_missing_resource(error: NodaroError) -> bool:
    """Return True for a handler's 404. An unknown route's 404 has a different code."""
    return isinstance(error, NodaroHttpError) and (error.status, error.code) == (404, "not_found")
