"""Nodaro's rate limits, and the classification of failed responses."""

from dataclasses import dataclass
from enum import StrEnum

from dashboard.nodaro import budget
from dashboard.nodaro.error_texts import ERROR_TEXTS, gettext_noop
from dashboard.nodaro.limit_texts import LimitScope, get_scope_remedy
from dashboard.nodaro.route_limits import GENERIC_CODE, load_route_limits


class FailureCause(StrEnum):
    TOKEN_BUDGET = "token_budget"
    WEBHOOK = "webhook"
    APP_DAILY_RUNS = "app_daily_runs"
    VIDEO_IMPORTS = "video_imports"
    INVITE_CAP = "invite_cap"
    ROUTE_LIMIT = "route_limit"
    LIMITER_DOWN = "limiter_down"
    UNKNOWN = "unknown"
    INVALID_TOKEN = "dead_token"
    GATEWAY_FAILURE = "gateway_failure"
    OUT_OF_CREDITS = "out_of_credits"
    UPSTREAM_ERROR = "upstream_error"
    EDGE_ERROR = "edge_error"
    RESPONSE_TIMEOUT = "response_timeout"
    TRUNCATED_RESPONSE = "truncated_response"
    RUN_FAILED = "run_failed"
    HIGH_LATENCY = "high_latency"

    @property
    def label(self) -> str:
        return get_limit_definition(self).name


LIMIT_CAUSES = frozenset(cause for cause in FailureCause if cause not in ERROR_TEXTS)
"""The causes of a 429. No other status has one of these causes."""
NON_LIMIT_CAUSES = tuple(cause for cause in FailureCause if cause not in LIMIT_CAUSES)
REQUEST_CAUSES = tuple(
    cause
    for cause in FailureCause
    if cause not in (FailureCause.RUN_FAILED, FailureCause.HIGH_LATENCY)
)
"""The causes that a request in the log can have."""
INVITATIONS_ROUTE = "/v1/orgs/:id/invitations"


@dataclass(frozen=True, kw_only=True)
class LimitDefinition:
    key: str
    name: str
    remedy: str
    cause: FailureCause = FailureCause.ROUTE_LIMIT
    size: str = ""
    scope: LimitScope | None = None
    routes: tuple[tuple[str, str], ...] = ()
    codes: tuple[str, ...] = (GENERIC_CODE,)
    per_minute: int | None = None
    """`size` as a number, if it is a fixed count of requests per minute."""
    sends_usage_headers: bool = False
    is_published: bool = True
    """Whether it has its own metric label. If False, it comes from `limits.txt`."""

    @property
    def is_named_by_route(self) -> bool:
        return self.name.startswith("/")

    @property
    def metric_key(self) -> str:
        """The `limit` label in metrics, which is one of `METRIC_LIMIT_KEYS`."""
        if self.is_published:
            return self.key
        return "public_lookups" if self.key in ("shots_id", "sso_provider") else "route_limit"

    @property
    def is_limit(self) -> bool:
        """Whether this cause's responses are 429s."""
        return self.cause in LIMIT_CAUSES


_TEN_PER_MINUTE = gettext_noop("10/min")
_USER_REMEDY = get_scope_remedy(LimitScope.USER, sends_retry_after=None)
_TOKEN_REMEDY = get_scope_remedy(LimitScope.TOKEN, sends_retry_after=True)

PUBLISHED_LIMITS = (
    LimitDefinition(
        key="token_budget",
        cause=FailureCause.TOKEN_BUDGET,
        name=gettext_noop("Token budget"),
        size=gettext_noop("1 to 120/min, 30 by default"),
        scope=LimitScope.TOKEN,
        routes=tuple(sorted(budget.COUNTED_ROUTES)),
        codes=("rate_limited",),
        remedy=gettext_noop("Raise the limit, or smooth the bursts."),
    ),
    LimitDefinition(
        key="webhook",
        cause=FailureCause.WEBHOOK,
        name=gettext_noop("Webhook"),
        size=_TEN_PER_MINUTE,
        per_minute=10,
        scope=LimitScope.TRIGGER,
        routes=(("POST", "/v1/webhooks/:token"),),
        codes=("rate_limited", "rate_limit_exceeded"),
        remedy=gettext_noop(
            "Send at most 10 requests/min per trigger. Raising the token limit won’t help."
        ),
    ),
    LimitDefinition(
        key="app_daily_runs",
        cause=FailureCause.APP_DAILY_RUNS,
        name=gettext_noop("App’s daily runs"),
        size=gettext_noop("Daily, set by the app"),
        scope=LimitScope.USER,
        routes=(("POST", "/v1/app/:slug/run"),),
        remedy=gettext_noop("Wait until midnight UTC, or ask the app’s owner to allow more runs."),
    ),
    LimitDefinition(
        key="video_imports",
        cause=FailureCause.VIDEO_IMPORTS,
        name=gettext_noop("Video imports"),
        size=gettext_noop("4 concurrent"),
        scope=LimitScope.ACCOUNT,
        routes=(("POST", "/v1/download-video"),),
        codes=("too_many_downloads",),
        remedy=gettext_noop(
            "Let an import finish before starting a fifth. Raising the token limit won’t help."
        ),
    ),
    LimitDefinition(
        key="video_overlay",
        name=gettext_noop("Video overlays"),
        size=gettext_noop("30/min"),
        per_minute=30,
        scope=LimitScope.USER,
        routes=(("POST", "/v1/video-overlay"),),
        remedy=get_scope_remedy(LimitScope.USER, sends_retry_after=True),
    ),
    LimitDefinition(
        key="freecut_export",
        name=gettext_noop("FreeCut exports"),
        size=_TEN_PER_MINUTE,
        per_minute=10,
        scope=LimitScope.TOKEN,
        routes=(("POST", "/v1/freecut-export"),),
        remedy=_TOKEN_REMEDY,
    ),
    LimitDefinition(
        key="character_training",
        name=gettext_noop("Character training"),
        size=gettext_noop("3/min"),
        per_minute=3,
        scope=LimitScope.TOKEN,
        routes=(("POST", "/v1/characters/:id/train"),),
        remedy=_TOKEN_REMEDY,
    ),
    LimitDefinition(
        key="oauth_registration",
        name=gettext_noop("OAuth app registration"),
        size=gettext_noop("60/min"),
        sends_usage_headers=True,
        scope=LimitScope.ADDRESS,
        routes=(("POST", "/v1/oauth/register"),),
        remedy=get_scope_remedy(LimitScope.ADDRESS, sends_retry_after=True),
    ),
    LimitDefinition(
        key="new_organizations",
        name=gettext_noop("New organizations"),
        size=gettext_noop("A few per hour"),
        scope=LimitScope.USER,
        routes=(("POST", "/v1/orgs"),),
        remedy=_USER_REMEDY,
    ),
    LimitDefinition(
        key="workspace_joins",
        name=gettext_noop("Joining a workspace"),
        size=gettext_noop("10/min, and 30/min per IP address"),
        per_minute=10,
        scope=LimitScope.ACCOUNT,
        routes=(("POST", "/v1/workspaces/join"),),
        remedy=_USER_REMEDY,
    ),
    LimitDefinition(
        key="collaborators",
        name=gettext_noop("Adding collaborators"),
        size=gettext_noop("20/min"),
        per_minute=20,
        scope=LimitScope.ACCOUNT,
        routes=(("POST", "/v1/workflows/:id/collaborators"),),
        remedy=_USER_REMEDY,
    ),
    LimitDefinition(
        key="usage_exports",
        name=gettext_noop("Usage exports as CSV"),
        size=_TEN_PER_MINUTE,
        scope=LimitScope.USER,
        routes=(("GET", "/v1/orgs/:id/usage"), ("GET", "/v1/workspaces/:id/usage")),
        remedy=_USER_REMEDY,
    ),
    LimitDefinition(
        key="invite_cap",
        cause=FailureCause.INVITE_CAP,
        name=gettext_noop("Invite cap"),
        size=gettext_noop("500 invitations/day"),
        scope=LimitScope.ORGANIZATION,
        routes=(("POST", INVITATIONS_ROUTE),),
        codes=("bulk_invite_cap_exceeded",),
        remedy=gettext_noop("Send a smaller batch, or wait for invites to free up."),
    ),
    LimitDefinition(
        key="public_lookups",
        name=gettext_noop("Invitation links"),
        size=gettext_noop("Not published"),
        scope=LimitScope.ADDRESS,
        routes=(("GET", "/v1/invitations/by-token/:token"),),
        remedy=get_scope_remedy(LimitScope.ADDRESS, sends_retry_after=None),
    ),
)
LIMITS = (
    *PUBLISHED_LIMITS,
    *(LimitDefinition(**fields, is_published=False) for fields in load_route_limits()),
)

# Definitions for failed responses that match no documented limit.
OTHER_CAUSES = (
    LimitDefinition(
        key="route_limit",
        name=gettext_noop("Route limit"),
        remedy=get_scope_remedy(None, sends_retry_after=None),
    ),
    LimitDefinition(
        key="unknown",
        cause=FailureCause.UNKNOWN,
        name=gettext_noop("Unknown limit"),
        codes=(),
        remedy=gettext_noop(
            "Back off and retry. The 429 has no known code, so it is from a new limit or a proxy."
        ),
    ),
    *(
        LimitDefinition(
            key=f"{cause}_{code}" if code else cause,
            cause=FailureCause(cause),
            name=text.name,
            remedy=text.remedy,
            codes=(code,) if code else (),
        )
        for cause, texts in ERROR_TEXTS.items()
        for code, text in texts.items()
    ),
)

METRIC_LIMIT_KEYS = tuple(
    limit.key for limit in (*PUBLISHED_LIMITS, *OTHER_CAUSES) if limit.is_limit
)

_SHARED_CODES = (GENERIC_CODE, "rate_limited")
_PUBLISHED_BY_ROUTE = {route: limit for limit in PUBLISHED_LIMITS for route in limit.routes}
_BY_CAUSE = {limit.cause: limit for limit in (*LIMITS, *OTHER_CAUSES) if limit.key == limit.cause}
# Any other code identifies its limit, also on a route that the table does not list for it.
_BY_CODE: dict[tuple[str, str], LimitDefinition] = {
    (limit.cause, code): limit
    for limit in (*LIMITS, *OTHER_CAUSES)
    for code in limit.codes
    if code not in _SHARED_CODES
}
_LIMIT_CODES = frozenset(code for limit in LIMITS for code in limit.codes)
_BY_TEMPLATE: dict[tuple[str, str], LimitDefinition] = {
    (limit.cause, template): limit
    for limit in LIMITS
    if limit.is_published or set(limit.codes) <= set(_SHARED_CODES)
    for _, template in limit.routes
}


def classify_response(
    *, method: str, route: str, status: int, code: str, has_token: bool, is_json: bool = True
) -> FailureCause | None:
    """Return the cause of a failed response. Limits share error codes, so `route` decides.

    `is_json` is whether the body is a JSON object with an `error` key, as Nodaro's errors are.
    """
    if status == 401:
        return FailureCause.INVALID_TOKEN if has_token else None
    if status == 402:
        return FailureCause.OUT_OF_CREDITS
    if status == 503 and code == "rate_limit_unavailable":
        return FailureCause.LIMITER_DOWN
    if status >= 500:
        is_from_nodaro = is_json or method == "HEAD" or status >= 600
        return FailureCause.UPSTREAM_ERROR if is_from_nodaro else FailureCause.EDGE_ERROR
    if status != 429:
        return None
    limit = _PUBLISHED_BY_ROUTE.get((method, route))
    # A HEAD response has no body, and therefore no error code.
    if limit and (code in limit.codes or method == "HEAD"):
        return limit.cause
    limit = _BY_TEMPLATE.get((FailureCause.ROUTE_LIMIT, route))
    is_codeless_limit = limit and (method == "HEAD" or (is_json and not limit.codes))
    if code in _LIMIT_CODES or is_codeless_limit:
        return FailureCause.ROUTE_LIMIT
    return FailureCause.UNKNOWN


def get_limit_definition(
    cause: FailureCause | str, route: str = "", code: str = ""
) -> LimitDefinition:
    """Return the definition for `cause`, refined by `route` and by the error `code`.

    A rollup's or incident's subject may be passed as `code`, whatever its cause.
    """
    return (
        _BY_CODE.get((cause, code))
        or _BY_TEMPLATE.get((cause, route))
        or _BY_CAUSE[FailureCause(cause)]
    )
