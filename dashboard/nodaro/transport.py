"""HTTP requests to Nodaro and its Supabase: limited in size and time, no redirects or retries."""

from collections.abc import Mapping

import msgspec
import requests
from urllib3.exceptions import MaxRetryError

from dashboard.nodaro.deadline_session import DeadlineSession
from dashboard.nodaro.errors import (
    NodaroError,
    NodaroHttpError,
    NoResponseError,
    ResponseTooLargeError,
    ResponseTooSlowError,
    TlsError,
    UnexpectedResponseError,
    UnreachableError,
)

CONNECT_TIMEOUT_SECONDS = 5.0
READ_TIMEOUT_SECONDS = 10.0
TOTAL_TIMEOUT_SECONDS = 20.0
MAX_RESPONSE_BYTES = 8 * 1024 * 1024
READ_CHUNK_BYTES = 64 * 1024

type QueryParams = Mapping[str, str | int]


class _ErrorDetail(msgspec.Struct):
    code: str
    message: str = ""


class _ErrorBody(msgspec.Struct):
    """The error shapes of Nodaro, of its web framework, of Supabase Auth and of Supabase REST."""

    error: _ErrorDetail | str | None = None
    error_code: str = ""
    code: str | int | None = None
    message: str = ""
    msg: str = ""


def send_http_request(
    method: str,
    url: str,
    *,
    query: QueryParams | None = None,
    body: Mapping[str, object] | None = None,
    bearer: str | None = None,
    anon_key: str | None = None,
) -> requests.Response:
    """Return a 2xx response, or raise a `NodaroError`."""

    # Passed as `auth`, because requests lets a ~/.netrc entry replace a plain Authorization header.
    def add_auth_headers(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if bearer:
            request.headers["Authorization"] = f"Bearer {bearer}"
        if anon_key:
            request.headers["apikey"] = anon_key
        return request

    session = DeadlineSession(TOTAL_TIMEOUT_SECONDS)
    try:
        with (
            session,
            session.request(
                method,
                url,
                params=query,
                json=body,
                auth=add_auth_headers,
                headers={"User-Agent": "tokendeck"},
                timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
                allow_redirects=False,
                stream=True,
            ) as response,
        ):
            _load_body(response)
    except requests.RequestException as error:
        raise _convert_request_error(error, is_expired=session.is_expired) from error
    if session.is_expired:  # A body without a declared length ends when the socket is shut down.
        raise ResponseTooSlowError
    if response.status_code >= 300:
        raise _parse_error_response(response)
    return response


def decode_response[T](response: requests.Response, response_type: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=response_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnexpectedResponseError(response.status_code) from error


def _load_body(response: requests.Response) -> None:
    """Read the body into `response.content`. urllib3 decompresses only one chunk at a time."""
    content = bytearray()
    for chunk in response.iter_content(READ_CHUNK_BYTES):
        content += chunk
        if len(content) > MAX_RESPONSE_BYTES:
            raise ResponseTooLargeError
    response._content = bytes(content)


def _convert_request_error(error: requests.RequestException, *, is_expired: bool) -> NodaroError:
    if isinstance(error, requests.exceptions.SSLError):
        return ResponseTooSlowError() if is_expired else TlsError()
    # urllib3 wraps connection failures in MaxRetryError, but not failures after connecting.
    if isinstance(error.__context__, MaxRetryError):
        return UnreachableError()
    return ResponseTooSlowError() if is_expired else NoResponseError()


def _parse_error_response(response: requests.Response) -> NodaroHttpError | UnexpectedResponseError:
    status = response.status_code
    body = decode_response(response, _ErrorBody)
    if isinstance(body.error, _ErrorDetail):
        return NodaroHttpError(status, body.error.code, body.error.message)
    if message := body.msg or body.message:
        code = body.code if isinstance(body.code, str) else f"http_{status}"
        return NodaroHttpError(status, body.error_code or code, message)
    return UnexpectedResponseError(status)
