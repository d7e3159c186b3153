"""Serves the dashboard under the path of TOKENDECK_PUBLIC_URL."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings


def strip_path_prefix(application: WSGIApplication) -> WSGIApplication:
    """Remove the prefix from a request's path, unless a reverse proxy already has."""

    def wrapper(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if prefix := settings.FORCE_SCRIPT_NAME:
            path = environ["PATH_INFO"]
            if f"{path}/".startswith(f"{prefix}/"):
                environ["PATH_INFO"] = path.removeprefix(prefix) or "/"
            # Of two cookies with one name, browsers send the longer path first and Django keeps
            # the last, so a session cookie for the host's root would hide the one for the prefix.
            if cookies := environ.get("HTTP_COOKIE"):
                environ["HTTP_COOKIE"] = "; ".join(reversed(cookies.split("; ")))
        return application(environ, start_response)

    return wrapper
