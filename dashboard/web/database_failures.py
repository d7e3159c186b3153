"""Middleware that keeps pages readable, and reports failed actions, while writes fail."""

import logging
from contextlib import suppress
from http import HTTPStatus

from django.contrib.sessions.middleware import SessionMiddleware
from django.db import InternalError, OperationalError, connection
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from dashboard.core.lock_timeout import PAGE_LOCK_TIMEOUT_MILLISECONDS, limit_lock_wait
from dashboard.status import readiness
from dashboard.web.error_views import suppress_request_log
from dashboard.web.middleware import RequestHandler
from dashboard.web.redirects import get_safe_referer

logger = logging.getLogger(__name__)

# PostgreSQL reports a read-only server as an `InternalError`.
DATABASE_FAILURES = (OperationalError, InternalError)


class DatabaseFailureMiddleware:
    def __init__(self, get_response: RequestHandler) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        is_blocked = connection.vendor == "sqlite" and readiness.monitor.is_write_failing
        if request.method != "POST" or not is_blocked:
            return self.get_response(request)
        try:
            # Waiting for the usual timeout would occupy the threads that serve pages.
            with limit_lock_wait():
                return self.get_response(request)
        except DATABASE_FAILURES as error:
            return _render_database_failure(request, error)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, DATABASE_FAILURES):
            return _render_database_failure(request, error)
        return None


class FaultTolerantSessionMiddleware(SessionMiddleware):
    """Saves the session after a page view, which removes its flash messages, only if it can."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        is_page_view = request.method != "POST" and response.status_code == HTTPStatus.OK
        if is_page_view and request.session.modified:
            if not readiness.monitor.is_write_failing:
                with suppress(*DATABASE_FAILURES), limit_lock_wait(PAGE_LOCK_TIMEOUT_MILLISECONDS):
                    return super().process_response(request, response)
            request.session.modified = False
        try:
            return super().process_response(request, response)
        except DATABASE_FAILURES as error:
            # A rendered result may show a secret only once, so it is not replaced.
            if response.status_code == HTTPStatus.OK and request.user.is_authenticated:
                return response
            return _render_database_failure(request, error)


def _render_database_failure(request: HttpRequest, error: Exception) -> HttpResponse:
    """Render without the request's context, which would query the database."""
    code = readiness.classify_database_error(error)
    is_action = request.method == "POST"
    if is_action or not readiness.monitor.get_fault():
        route = request.resolver_match.view_name if request.resolver_match else "a request"
        logger.error("The database failed in %s: %s", route, str(error).partition("\n")[0])
    context = {"cause": code.label, "is_action": is_action, "return_url": get_safe_referer(request)}
    response = HttpResponse(
        render_to_string("503.html", context), status=HTTPStatus.SERVICE_UNAVAILABLE
    )
    if is_action:
        response["Tokendeck-Not-Recorded"] = code.value  # For page.js.
    return suppress_request_log(response)
