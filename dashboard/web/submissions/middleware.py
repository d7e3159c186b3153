"""Middleware that processes a form submission once and replays its response to duplicates.

Django masks the CSRF token differently in every render, so two POSTs with the same URL, token and
fields are the same submission. The page that a POST redirects to is replayed as well, because
it may show a message or a secret only once. A cookie links that GET to the submission.
"""

import json
from enum import StrEnum
from hashlib import sha256
from http import HTTPStatus

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CSRF_TOKEN_LENGTH

from dashboard.status import readiness
from dashboard.users.submissions import (
    RESPONSE_TTL,
    ClaimStatus,
    SubmissionRecord,
    erase_responses,
    is_known_submission,
)
from dashboard.web.error_views import render_duplicate_submission
from dashboard.web.middleware import RequestHandler
from dashboard.web.submissions.responses import deserialize_response, serialize_response


class SubmissionStage(StrEnum):
    REDIRECTING = "redirecting"
    DISPLAYED = "displayed"


class DuplicateSubmissionMiddleware:
    """List this above the session and CSRF middleware, whose cookies it replays."""

    def __init__(self, get_response: RequestHandler) -> None:
        self.get_response = get_response
        self.cookie_name = f"{settings.SESSION_COOKIE_NAME}_submission"

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if readiness.monitor.is_write_failing and request.method != "POST":
            return self.get_response(request)
        stage, _, previous_key = request.COOKIES.get(self.cookie_name, "").partition(".")
        if request.method == "POST" and (key := _compute_submission_key(request)):
            response = self._process_once(request, SubmissionRecord(key))
            if previous_key and previous_key != key:
                erase_responses(previous_key)
            if response is None:
                return render_duplicate_submission(request)
            return self._set_cookie(response, key)
        if not previous_key or request.method != "GET" or "HX-Request" in request.headers:
            return self.get_response(request)
        if stage == SubmissionStage.REDIRECTING and is_known_submission(previous_key):
            record = SubmissionRecord(previous_key, request.get_full_path())
            response = self._process_once(request, record) or self.get_response(request)
            return self._set_cookie(response, previous_key)
        # The browser has navigated past the result, so Back must not show it again.
        erase_responses(previous_key, is_page_view=True)
        response = self.get_response(request)
        response.delete_cookie(self.cookie_name, settings.SESSION_COOKIE_PATH, samesite="Lax")
        return response

    def _process_once(self, request: HttpRequest, record: SubmissionRecord) -> HttpResponse | None:
        """Return a new or replayed response, or None for a duplicate that cannot be replayed."""
        match record.claim():
            case bytes(data):
                return deserialize_response(request, data)
            case ClaimStatus.EXPIRED:
                return None
            case ClaimStatus.DATABASE_UNAVAILABLE:
                return self.get_response(request)
        response = self.get_response(request)
        if _is_replayable(request, response):
            record.save_response(serialize_response(request, response))
        else:
            record.release()
        return response

    def _set_cookie(self, response: HttpResponse, key: str) -> HttpResponse:
        is_redirect = "Location" in response or "HX-Redirect" in response
        stage = SubmissionStage.REDIRECTING if is_redirect else SubmissionStage.DISPLAYED
        response.set_cookie(
            self.cookie_name,
            f"{stage}.{key}",
            max_age=RESPONSE_TTL,
            path=settings.SESSION_COOKIE_PATH,
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite="Lax",
        )
        return response


def _compute_submission_key(request: HttpRequest) -> str | None:
    """Return the submission's key, or None without the masked CSRF token of a rendered page."""
    token = request.POST.get("csrfmiddlewaretoken") or request.headers.get("X-CSRFToken", "")
    if len(token) != CSRF_TOKEN_LENGTH:
        return None
    is_htmx = "HX-Request" in request.headers
    identity = [token, request.get_full_path(), is_htmx, sorted(request.POST.lists())]
    return sha256(json.dumps(identity).encode()).hexdigest()


def _is_replayable(request: HttpRequest, response: HttpResponse) -> bool:
    if response.streaming:
        return False
    if request.method == "GET":
        return response.status_code == HTTPStatus.OK
    # A 4xx had no effect, and the same request is resent after reauthentication.
    return not HTTPStatus.BAD_REQUEST <= response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR
