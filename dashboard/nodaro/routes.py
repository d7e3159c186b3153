"""Mapping of paths, which can contain secrets, to a bounded set of route templates."""

from typing import NamedTuple
from urllib.parse import unquote

from dashboard.nodaro.tables import read_table

ANY_METHOD = ""

# Templates in logs and rollups that version 0.2.0 and earlier wrote, by their current name.
_RELEASED_TEMPLATES = {
    "/v1/api/result/:execId": "/v1/api/result/:id",
    "/v1/api/status/:execId": "/v1/api/status/:id",
    "/v1/invitations/:id": "/v1/invitations/:token",
    "/v1/jobs/:jobId/cancel": "/v1/jobs/:id/cancel",
    "/v1/projects/:projectId/workflows": "/v1/projects/:id/workflows",
    "/v1/telegram/webhook/:webhookToken": "/v1/telegram/webhook/:token",
}


class RouteMatch(NamedTuple):
    template: str
    masked: tuple[str, ...]
    """The path segments that the template masks. They may be secrets: never store them."""


# Bypasses the Python-level constructor of a named tuple, which costs a fifth of a match.
_new_tuple = tuple.__new__


class _RouteNode:
    """A path segment in the route tree. Parameters at one position share a node."""

    __slots__ = ("can_backtrack", "literals", "parameter", "prefix", "templates")

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.literals: dict[str, _RouteNode] = {}
        self.parameter: _RouteNode | None = None
        self.templates: dict[str, str] = {}  # By method.
        self.can_backtrack = False  # Whether a parameter also matches a literal on the way here.

    def add_child(self, segment: str) -> _RouteNode:
        if segment.startswith(":"):
            self.parameter = self.parameter or _RouteNode(f"{self.prefix}/{segment}")
            return self.parameter
        if segment not in self.literals:
            self.literals[segment] = _RouteNode(f"{self.prefix}/{segment}")
        return self.literals[segment]

    def mark_backtracking(self, can_backtrack: bool) -> None:
        self.can_backtrack = can_backtrack
        for child in self.literals.values():
            child.mark_backtracking(can_backtrack or self.parameter is not None)
        if self.parameter:
            self.parameter.mark_backtracking(can_backtrack)

    def find_route(
        self, segments: list[str], method: str, masked: tuple[str, ...] = ()
    ) -> RouteMatch | None:
        """Search depth first, trying a literal before a parameter, as Nodaro's router does."""
        if not segments:
            template = self.templates.get(method)
            return RouteMatch(template, masked) if template else None
        segment, remaining = segments[0], segments[1:]
        literal = self.literals.get(segment)
        if literal and (match := literal.find_route(remaining, method, masked)):
            return match
        if segment and self.parameter:
            return self.parameter.find_route(remaining, method, (*masked, segment))
        return None


def _load_routes() -> dict[str, dict[str, bool]]:
    """Return whether a credential is required, by template and method."""
    routes = {}
    for template, *entries in read_table("routes.txt"):
        routes[template] = methods = {
            entry.partition("=")[0]: "=" not in entry for entry in entries
        }
        methods[ANY_METHOD] = all(methods.values())
        if "GET" in methods:
            methods["HEAD"] = methods["GET"]
    return routes


def _build_route_tree() -> _RouteNode:
    root = _RouteNode("")
    for template, methods in _ROUTES.items():
        node = root
        # A wildcard needs no node: it has the template of an unknown suffix.
        for segment in template.removesuffix("/*").split("/")[1:]:
            node = node.add_child(segment)
        if not template.endswith("/*"):
            node.templates = dict.fromkeys(methods, template) | node.templates
    root.mark_backtracking(False)
    return root


_ROUTES = _load_routes()
_ROOT = _build_route_tree()
KNOWN_ROUTES = frozenset(_ROUTES)
_CREDENTIAL_RULES = _ROUTES | {old: _ROUTES[new] for new, old in _RELEASED_TEMPLATES.items()}
_STATIC_MATCHES = {
    template: RouteMatch(template, ())
    for template in _ROUTES
    if ":" not in template and "*" not in template
}


def match_route(raw_path: str, method: str = ANY_METHOD) -> RouteMatch:
    """Match the undecoded `raw_path` to a template. An unknown suffix becomes `/*`.

    If no route has `method`, return the route that another method would match.
    """
    if (match := _STATIC_MATCHES.get(raw_path)) and method in _ROUTES[raw_path]:
        return match
    segments = raw_path.split("/")[1:]
    if "%" in raw_path:
        # Split before decoding, as Nodaro's router does, so that %2F is not a separator.
        segments = [unquote(segment) for segment in segments]
    node = _ROOT
    masked: tuple[str, ...] = ()
    for index, segment in enumerate(segments):
        if literal := node.literals.get(segment):
            node = literal
        elif segment and node.parameter:
            node = node.parameter
            masked += (segment,)
        else:
            match = _new_tuple(RouteMatch, (f"{node.prefix}/*", (*masked, *segments[index:])))
            break
    else:
        if template := node.templates.get(method):
            return _new_tuple(RouteMatch, (template, masked))
        match = RouteMatch(node.templates.get(ANY_METHOD, node.prefix), masked)
    if node.can_backtrack:
        return _ROOT.find_route(segments, method) or _ROOT.find_route(segments, ANY_METHOD) or match
    return match


def normalize_route(path: str) -> str:
    """Return the current template for `path`, which is a request path or a stored template."""
    is_prefix = ":" not in path and any(route.startswith(f"{path}/") for route in KNOWN_ROUTES)
    if is_prefix or path in KNOWN_ROUTES or path.endswith("/*"):
        return path
    return match_route(path).template


def list_stored_templates(template: str) -> list[str]:
    """Return `template`, and the name under which released versions stored it if that differs."""
    released_template = _RELEASED_TEMPLATES.get(template)
    return [template, released_template] if released_template else [template]


def requires_token(method: str, route: str) -> bool:
    """Return whether the request needs a valid credential. A CORS preflight never does.

    A method that the table does not list needs one if all the route's listed methods do.
    """
    methods = _CREDENTIAL_RULES.get(route)
    if methods is None or method == "OPTIONS":
        return False
    return methods.get(method, methods[ANY_METHOD])
