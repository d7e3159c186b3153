"""Search in the reference of all known limits."""

from django.utils.translation import gettext

from dashboard.nodaro.limits import LIMITS, LimitDefinition
from dashboard.nodaro.routes import normalize_route


def search_limits(query: str) -> list[LimitDefinition]:
    """Return the limits that match every word of `query` in a name, key, code, method or route.

    A word may also be a request path. Limits of admin routes come last.
    """
    matches = list(LIMITS)
    for word in query.split():
        template = normalize_route(word.partition("?")[0]) if word.startswith("/") else ""
        matches = [limit for limit in matches if _matches_word(limit, word, template)]
    return sorted(matches, key=lambda limit: limit.name.startswith("/v1/admin/"))


def _matches_word(limit: LimitDefinition, word: str, template: str) -> bool:
    if any(route == template for _, route in limit.routes):
        return True
    routes = [" ".join(route) for route in limit.routes]
    text = " ".join([gettext(limit.name), limit.key, *limit.codes, *routes])
    return word.casefold() in text.casefold()
