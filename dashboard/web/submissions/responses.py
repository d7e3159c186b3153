"""Serialization of a response for replay to the browser that requested it."""

from functools import partial

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.crypto import constant_time_compare


class StoredResponse(msgspec.Struct):
    status: int
    headers: dict[str, str]
    set_cookies: list[str]
    content: bytes
    # The session and CSRF cookies before and after the response, as signing in rotates both.
    accepted_cookies: dict[str, list[str]]


def serialize_response(request: HttpRequest, response: HttpResponse) -> bytes:
    accepted_cookies = {}
    for name in (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME):
        accepted_cookies[name] = [request.COOKIES.get(name, "")]
        if name in response.cookies:
            accepted_cookies[name].append(response.cookies[name].value)
    stored = StoredResponse(
        status=response.status_code,
        headers=dict(response.items()),
        set_cookies=[cookie.OutputString() for cookie in response.cookies.values()],
        content=response.content,
        accepted_cookies=accepted_cookies,
    )
    return msgspec.msgpack.encode(stored)


def deserialize_response(request: HttpRequest, data: bytes) -> HttpResponse | None:
    """Return the response in `data`, or None if `request` has another browser's cookies."""
    stored = msgspec.msgpack.decode(data, type=StoredResponse)
    for name, values in stored.accepted_cookies.items():
        if not any(constant_time_compare(request.COOKIES.get(name, ""), value) for value in values):
            return None
    location = stored.headers.get("Location")
    response_class = partial(HttpResponseRedirect, location) if location else HttpResponse
    response = response_class(content=stored.content, status=stored.status, headers=stored.headers)
    for cookie in stored.set_cookies:
        response.cookies.load(cookie)
    return response
