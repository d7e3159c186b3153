"""The limits in `limits.txt`, grouped as responses can be distinguished: by code, or by route."""

import re
from collections import defaultdict
from typing import NamedTuple, TypedDict

from dashboard.nodaro.error_texts import ErrorText, gettext_noop
from dashboard.nodaro.limit_texts import CODE_TEXTS, LimitScope, get_scope_remedy
from dashboard.nodaro.tables import read_table

GENERIC_CODE = "rate_limit_exceeded"

_NO_VALUE = "-"
_KEY_SEPARATOR_PATTERN = re.compile(r"[^a-z0-9]+")
_WINDOW_COUNT_PATTERN = re.compile(r"(?<=[0-9])(?=min|h)")
# Other quotas consist of digits and unit symbols, and need no translation.
_QUOTA_TEXTS = {
    _NO_VALUE: gettext_noop("Not published"),
    "1-concurrent": gettext_noop("1 concurrent"),
    "2-concurrent": gettext_noop("2 concurrent"),
    "5-concurrent": gettext_noop("5 concurrent"),
    "12-concurrent": gettext_noop("12 concurrent"),
    "1/item/h": gettext_noop("1/h for each item"),
    "100/day": gettext_noop("100/day"),
}


class _LimitRow(NamedTuple):
    route: str
    method: str
    code: str
    quota: str
    scope: str
    headers: str


class RouteLimitFields(TypedDict):
    """Arguments of `LimitDefinition`."""

    key: str
    name: str
    remedy: str
    size: str
    scope: LimitScope
    routes: tuple[tuple[str, str], ...]
    codes: tuple[str, ...]
    per_minute: int | None
    sends_usage_headers: bool


def load_route_limits() -> list[RouteLimitFields]:
    rows_by_key = defaultdict(list)
    for row in map(_LimitRow._make, read_table("limits.txt")):
        route_key = _KEY_SEPARATOR_PATTERN.sub("_", row.route.removeprefix("/v1/").lower())
        rows_by_key[row.code if row.code in CODE_TEXTS else route_key.rstrip("_")].append(row)
    return [_build_fields(key, rows) for key, rows in rows_by_key.items()]


def _build_fields(key: str, rows: list[_LimitRow]) -> RouteLimitFields:
    scope_name, *other_scopes = {row.scope for row in rows}
    scope = LimitScope.MIXED if other_scopes else LimitScope[scope_name.upper()]
    sends_retry_after, *conflicts = {row.headers != "none" for row in rows}
    remedy = get_scope_remedy(scope, sends_retry_after=None if conflicts else sends_retry_after)
    text = CODE_TEXTS.get(key) or ErrorText(rows[0].route, remedy)
    sends_usage_headers = any(row.headers == "usage" for row in rows)
    quota, *other_quotas = {row.quota for row in rows}
    count = quota.removesuffix("/min")
    # Without usage headers from a limiter that sends them, the server has no such limit.
    is_countable = count.isdecimal() and not (
        other_quotas or sends_usage_headers or scope == LimitScope.SESSION
    )
    return RouteLimitFields(
        key=key,
        name=text.name,
        remedy=text.remedy,
        size=_format_size(rows),
        scope=scope,
        routes=tuple(dict.fromkeys((row.method, row.route) for row in rows)),
        codes=tuple(sorted({row.code for row in rows} - {_NO_VALUE})),
        per_minute=int(count) if is_countable else None,
        sends_usage_headers=sends_usage_headers,
    )


def _format_size(rows: list[_LimitRow]) -> str:
    """Return the known quotas, each with its method if they differ by method."""
    rows = [row for row in rows if row.quota != _NO_VALUE] or rows
    quotas = [row.quota.removeprefix("~") for row in rows]
    sizes = [_QUOTA_TEXTS.get(quota) or _WINDOW_COUNT_PATTERN.sub(" ", quota) for quota in quotas]
    if len(set(sizes)) > 1 and len({row.method for row in rows}) > 1:
        sizes = [f"{row.method} {size}" for row, size in zip(rows, sizes, strict=True)]
    return ", ".join(dict.fromkeys(sizes))
