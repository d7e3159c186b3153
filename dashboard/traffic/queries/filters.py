"""Parser of the request log's filter, for the page, its export and the `requests` command.

A filter is a mapping from term names, such as "status", to text. Empty text matches everything.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from dashboard.audit.redaction import redact_secrets
from dashboard.core.datetime_parser import EmptyPeriodError, parse_datetime, validate_period
from dashboard.core.errors import TokendeckError
from dashboard.core.text import normalize_text
from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause
from dashboard.nodaro.outcomes import FAILING_OUTCOMES, Outcome
from dashboard.nodaro.routes import normalize_route
from dashboard.tokens.models import Token
from dashboard.traffic.errors import (
    FilterNullCharacterError,
    FilterTooLongError,
    InvalidAddressFilterError,
    InvalidCauseFilterError,
    InvalidFilterError,
    InvalidOutcomeFilterError,
    InvalidRouteFilterError,
    InvalidStatusFilterError,
    InvalidTokenFilterError,
)
from dashboard.traffic.queries.search import RequestSearch
from dashboard.traffic.subjects import has_subject

NONE_TERM = "none"
"""Selects unattributed requests as a token, and requests without a response as a status."""
ANY_LIMIT_TERM = "any"
MAX_TERM_LENGTH = 200
OUTCOMES_BY_TERM: dict[str, Collection[Outcome]] = {
    "failed": FAILING_OUTCOMES,
    "rejected": (Outcome.AUTH_ERROR, Outcome.CLIENT_ERROR),
    **{outcome.value: (outcome,) for outcome in Outcome},
}

_LIST_SEPARATOR_PATTERN = re.compile(r"[\s,;/|\N{IDEOGRAPHIC COMMA}]+")

# A path, optionally with a method, an origin, a query string and a fragment.
_ROUTE_PATTERN = re.compile(r"(?:[A-Za-z]+(?=/|https?:))??(?:https?://[^/]+)?(/[^?#]*).*")


def parse_filter(raw_terms: Mapping[str, Any]) -> RequestSearch:
    """Return the search for `raw_terms`. Raise `InvalidFilterError` for the first invalid term."""
    values: dict[str, Any] = {}
    for term, text in normalize_terms(raw_terms).items():
        try:
            values[term] = parse_term(term, text)
        except TokendeckError as error:
            raise InvalidFilterError(term=term, error=error) from None
    try:
        validate_period(values["since"], values["until"])
    except EmptyPeriodError as error:
        raise InvalidFilterError(term="until", error=error) from None
    return build_search(values)


def normalize_terms(raw_terms: Mapping[str, Any]) -> dict[str, str]:
    """Return every term's text with secrets redacted. Clear a subject that does not apply."""
    terms = {term: redact_secrets(raw_terms.get(term) or "").strip() for term in _PARSERS}
    if not has_subject(terms["cause"], is_unattributed=terms["token"] == NONE_TERM):
        terms["subject"] = ""
    return terms


def parse_term(term: str, text: str) -> object:
    """Return the value of one normalized term, or raise a `TokendeckError`."""
    if len(text) > MAX_TERM_LENGTH:
        raise FilterTooLongError(max_length=MAX_TERM_LENGTH)
    if "\0" in text:
        raise FilterNullCharacterError
    return _PARSERS[term](text)


def build_search(values: Mapping[str, Any]) -> RequestSearch:
    """Build a search from each term's parsed value."""
    return RequestSearch(
        token_ids=values["token"],
        causes=values["cause"],
        statuses=values["status"],
        outcomes=values["outcome"],
        route=values["route"],
        address=values["address"],
        client=values["client"],
        subject=values["subject"],
        since=values["since"],
        until=values["until"],
    )


def _parse_token(text: str) -> list[int | None]:
    """Return the primary keys of the token's whole rotation lineage."""
    if text in ("", NONE_TERM):
        return [None] if text else []
    token = Token.objects.filter(pk=int(text)).first() if text.isdecimal() else None
    if token is None:
        raise InvalidTokenFilterError
    return [member.pk for member in token.get_lineage()]


def _parse_cause(text: str) -> list[str]:
    if text == ANY_LIMIT_TERM:
        return sorted(LIMIT_CAUSES)
    if text and text not in FailureCause:
        raise InvalidCauseFilterError
    return [text] if text else []


def _parse_outcome(text: str) -> Collection[Outcome]:
    if text and text not in OUTCOMES_BY_TERM:
        raise InvalidOutcomeFilterError
    return OUTCOMES_BY_TERM.get(text, ())


def _parse_status(text: str) -> list[int | None]:
    """Return the union of a list of statuses, classes and `NONE_TERM`, in ascending order."""
    statuses: set[int | None] = set()
    for item in filter(None, _LIST_SEPARATOR_PATTERN.split(normalize_text(text).casefold())):
        if re.fullmatch(r"[1-9]xx", item):
            statuses.update(range(int(item[0]) * 100, (int(item[0]) + 1) * 100))
        elif re.fullmatch(r"[1-9][0-9]{2}", item):
            statuses.add(int(item))
        elif item == NONE_TERM:
            statuses.add(None)
        else:
            raise InvalidStatusFilterError
    if text and not statuses:
        raise InvalidStatusFilterError
    return sorted(statuses, key=lambda status: status or 0)


def _parse_route(text: str) -> str:
    """Convert a path or URL to its route template, which is what the log stores."""
    if not (text := _remove_whitespace(text)):
        return ""
    if not (match := _ROUTE_PATTERN.fullmatch(text)):
        raise InvalidRouteFilterError
    return normalize_route(match[1].rstrip("/"))


def _parse_address(text: str) -> str:
    text = _remove_whitespace(text)
    try:
        return text and str(ipaddress.ip_address(text.strip("[]")))
    except ValueError:
        raise InvalidAddressFilterError from None


def _remove_whitespace(text: str) -> str:
    return "".join(normalize_text(text).split())


_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("since", "until"), lambda text: parse_datetime(text) if text else None),
    "token": _parse_token,
    "cause": _parse_cause,
    "status": _parse_status,
    "outcome": _parse_outcome,
    "route": _parse_route,
    "address": _parse_address,
    "client": str,
    "subject": str,
}
