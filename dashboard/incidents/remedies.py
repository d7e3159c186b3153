"""Recommended actions for failures. A higher limit is recommended only if it would stop them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import TextChoices, prefetch_related_objects
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.core import times
from dashboard.nodaro.limits import FailureCause, LimitDefinition, get_limit_definition
from dashboard.tokens.models import PROPAGATION_DELAY, Token
from dashboard.tokens.queries import get_limit_at
from dashboard.tokens.validation import MAX_LIMIT
from dashboard.traffic.queries.enforcement import find_limit_mismatches
from dashboard.tuning.overloads import Overload, read_overloads
from dashboard.tuning.recommendation import add_headroom


class RemedyKind(TextChoices):
    """Remedy types. Each label is a message template for `Remedy.text`."""

    DEFAULT = "default"  # The message is in the limits table.
    RAISE_LIMIT = (
        "raise_limit",
        _(
            "Sending about %(demand)d requests/min against a limit of %(limit)d. "
            "To stop the 429s, raise it to about %(raise_to)d."
        ),
    )
    RAISE_FOR_PEAK = (
        "raise_for_peak",
        _(
            "Sending about %(demand)d requests/min against a limit of %(limit)d. "
            "To stop the 429s, raise it to about %(raise_to)d, which allows for this week’s peak."
        ),
    )
    PAST_OVERLOAD = (
        "past_overload",
        _(
            "Demand was about %(demand)d requests/min against a limit of %(limit)d. "
            "No raise is recommended now."
        ),
    )
    RAISE_OR_SMOOTH = (
        "raise_or_smooth",
        _("Bursts exceed the limit of %(limit)d. To stop the 429s, raise it or enable smoothing."),
    )
    RAISE_PENDING = (
        "raise_pending",
        _("Limit raised to %(limit)d. Nodaro can take 60 s to apply it."),
    )
    RAISE_APPLIED = (
        "raise_applied",
        _("Limit raised to %(limit)d. No action needed."),
    )
    LIMIT_MISMATCH = (
        "limit_mismatch",
        _(
            "Limit saved as %(limit)d, but Nodaro enforces %(enforced)d. "
            "Have the caller back off, and report it to the Nodaro operator."
        ),
    )
    DEMAND_ABOVE_MAX = (
        "demand_above_max",
        _(
            "Sending about %(demand)d requests/min against a limit of %(limit)d. Even the maximum "
            "limit is too low. Have the caller back off, or spread the load over more tokens."
        ),
    )
    LIMIT_AT_MAX = (
        "limit_at_max",
        _("Already at the maximum limit. Enable smoothing, or spread the load over more tokens."),
    )
    LIMIT_IRRELEVANT = (
        "limit_irrelevant",
        _("The token is revoked, so its limit no longer applies."),
    )
    ACTIVE_TOKEN_REJECTED = (
        "active_token_rejected",
        _(
            "Nodaro rejects this token although it was last listed as active. "
            "Check that Nodaro is healthy and that the token still exists. "
            "A higher limit won’t help."
        ),
    )
    TOKEN_REPLACED = (
        "token_replaced",
        _("The token was rotated and revoked at %(time)s. Give the caller the new secret."),
    )
    TOKEN_RETIRED = (
        "token_retired",
        _("The token was revoked at %(time)s. Give the caller an active one, or stop it."),
    )
    GATEWAY_NOT_CONNECTED = (
        "gateway_not_connected",
        _("Not a rate limit. Tokendeck was not yet connected to Nodaro."),
    )
    GATEWAY_STOPPING = (
        "gateway_stopping",
        _("Not a rate limit. The gateway keeps shutting down. Check its log."),
    )
    GATEWAY_UNREACHABLE = (
        "gateway_unreachable",
        _(
            "Not a rate limit. Check that Nodaro is up and that the gateway can reach it. "
            "The requests were not sent, so a retry is safe."
        ),
    )
    GATEWAY_NO_RESPONSE = (
        "gateway_no_answer",
        _(
            "Not a rate limit. The connection to Nodaro was lost. "
            "It may have processed the requests, so check before retrying."
        ),
    )
    GATEWAY_TIMEOUT = (
        "gateway_timeout",
        _(
            "Not a rate limit. Requests to Nodaro timed out. "
            "It may have processed them, so check before retrying."
        ),
    )


# Each member's value is the gateway error code that it applies to.
GATEWAY_REMEDIES = (
    RemedyKind.GATEWAY_NOT_CONNECTED,
    RemedyKind.GATEWAY_STOPPING,
    RemedyKind.GATEWAY_UNREACHABLE,
    RemedyKind.GATEWAY_NO_RESPONSE,
    RemedyKind.GATEWAY_TIMEOUT,
)

# What a retry does, for the causes whose text in the limits table does not say.
_RETRY_NOTES = {
    FailureCause.OUT_OF_CREDITS: _("A 402 starts no run, so resending afterwards is safe."),
    FailureCause.EDGE_ERROR: _("A run may have started, so check before resending it."),
    FailureCause.RUN_FAILED: _("A retry is a new run, and can spend credits again."),
}
_LIMIT_INDEPENDENT_CAUSES = (
    *_RETRY_NOTES,
    FailureCause.UPSTREAM_ERROR,
    FailureCause.RESPONSE_TIMEOUT,
    FailureCause.TRUNCATED_RESPONSE,
    FailureCause.HIGH_LATENCY,
)


class RemedyQuery(NamedTuple):
    """The inputs that determine a remedy: a failure's cause, token and latest occurrence."""

    cause: str
    route: str
    code: str
    """The error code or other subject. It selects the remedy where a cause has several."""
    token: Token | None
    last_at: datetime


@dataclass(frozen=True)
class Remedy:
    """A recommended action. `kind` determines which of the other fields are set."""

    kind: RemedyKind
    limit: int | None = None
    demand: int | None = None
    enforced_limit: int | None = None
    raise_to: int | None = None
    retired_at: datetime | None = None
    definition: LimitDefinition | None = None

    @property
    def is_applied(self) -> bool:
        """Whether the limit has already been raised enough."""
        return self.kind in (RemedyKind.RAISE_PENDING, RemedyKind.RAISE_APPLIED)

    @property
    def is_limit_independent(self) -> bool:
        """Whether `text` says that a higher rate limit will not help."""
        return self.definition is not None and self.definition.cause in _LIMIT_INDEPENDENT_CAUSES

    @property
    def text(self) -> str:
        """The message in the active language and time zone."""
        if self.definition:
            return _format_definition(self.definition)
        return str(self.kind.label) % {
            "limit": self.limit,
            "demand": self.demand,
            "enforced": self.enforced_limit,
            "raise_to": self.raise_to,
            "time": self.retired_at and times.format_time(self.retired_at),
        }


def compute_remedies(
    queries: Collection[RemedyQuery], *, at: datetime
) -> dict[RemedyQuery, Remedy]:
    """Return each query's remedy as of `at`, in a constant number of database queries."""
    tokens = {query: query.token for query in queries if query.token}
    over_budget = {
        query: token for query, token in tokens.items() if query.cause == FailureCause.TOKEN_BUDGET
    }
    rejected = {
        query: token for query, token in tokens.items() if query.cause == FailureCause.INVALID_TOKEN
    }
    prefetch_related_objects([*over_budget.values()], "limit_changes")
    prefetch_related_objects([*rejected.values()], "successors")
    overloads = read_overloads(
        [(token, query.last_at) for query, token in over_budget.items()], at=at
    )
    enforced_limits = (
        {mismatch.token: mismatch.enforced_limit for mismatch in find_limit_mismatches()}
        if over_budget
        else {}
    )

    def get_remedy(query: RemedyQuery) -> Remedy:
        if token := over_budget.get(query):
            overload = overloads[token, query.last_at]
            return _get_budget_remedy(
                token, query.last_at, at, overload, enforced_limits.get(token)
            )
        if token := rejected.get(query):
            return _get_invalid_token_remedy(token, at)
        if query.cause == FailureCause.GATEWAY_FAILURE and query.code in GATEWAY_REMEDIES:
            return Remedy(RemedyKind(query.code))
        return Remedy(
            RemedyKind.DEFAULT,
            definition=get_limit_definition(query.cause, query.route, query.code),
        )

    return {query: get_remedy(query) for query in queries}


def _format_definition(definition: LimitDefinition) -> str:
    sentences = [gettext(definition.remedy)]
    if retry_note := _RETRY_NOTES.get(definition.cause):
        sentences.append(str(retry_note))
    if definition.cause in _LIMIT_INDEPENDENT_CAUSES:
        sentences.append(gettext("A higher rate limit won’t help."))
    return " ".join(sentences)


def _get_budget_remedy(
    token: Token, last_at: datetime, at: datetime, overload: Overload, enforced_limit: int | None
) -> Remedy:
    demand, recommended_limit = overload
    if token.retired_at and token.retired_at <= at:
        return Remedy(RemedyKind.LIMIT_IRRELEVANT)
    limit = get_limit_at(token, at)
    if limit > get_limit_at(token, last_at - PROPAGATION_DELAY) and limit >= demand:
        is_in_effect = at - last_at > PROPAGATION_DELAY
        kind = RemedyKind.RAISE_APPLIED if is_in_effect else RemedyKind.RAISE_PENDING
        return Remedy(kind, limit=limit)
    if enforced_limit and enforced_limit < limit:
        return Remedy(RemedyKind.LIMIT_MISMATCH, limit=limit, enforced_limit=enforced_limit)
    if demand > MAX_LIMIT:
        return Remedy(RemedyKind.DEMAND_ABOVE_MAX, limit=limit, demand=demand)
    if limit >= MAX_LIMIT:
        return Remedy(RemedyKind.LIMIT_AT_MAX)
    raise_to = recommended_limit if recommended_limit and recommended_limit > limit else None
    if demand <= limit:
        kind = RemedyKind.RAISE_OR_SMOOTH
    elif not raise_to:
        kind = RemedyKind.PAST_OVERLOAD
    elif raise_to > add_headroom(demand):
        kind = RemedyKind.RAISE_FOR_PEAK
    else:
        kind = RemedyKind.RAISE_LIMIT
    return Remedy(kind, limit=limit, demand=demand, raise_to=raise_to)


def _get_invalid_token_remedy(token: Token, at: datetime) -> Remedy:
    if not token.retired_at or token.retired_at > at:
        return Remedy(RemedyKind.ACTIVE_TOKEN_REJECTED)
    is_replaced = any(
        successor.created_at <= at and not successor.retired_at
        for successor in token.successors.all()
    )
    kind = RemedyKind.TOKEN_REPLACED if is_replaced else RemedyKind.TOKEN_RETIRED
    return Remedy(kind, retired_at=token.retired_at)
