"""Stage 6: build the request log's record of each attempt. The response is never modified."""

import re
import time
from collections.abc import Callable
from urllib.parse import parse_qsl

import msgspec

from dashboard.gateway.context import CallerIdentity, RequestContext
from dashboard.gateway.errors import GatewayFailure
from dashboard.gateway.timing import record_duration, record_send_time
from dashboard.gateway.transport.decompression import decompress_prefix
from dashboard.gateway.transport.upstream_client import UpstreamResponse
from dashboard.nodaro import budget
from dashboard.nodaro.executions import WORKFLOW_RUN_ROUTE
from dashboard.nodaro.limits import INVITATIONS_ROUTE, FailureCause, classify_response
from dashboard.nodaro.routes import RouteMatch, requires_token
from dashboard.traffic.records import ROUTE_PROBE_PARAMETER, ROUTE_PROBE_PATH, RequestRecord

MAX_INSPECTED_BYTES = 16 * 1024
MAX_JSON_BODY_BYTES = 1024 * 1024

_RUN_ROUTES = frozenset({budget.RUN_ROUTE, WORKFLOW_RUN_ROUTE})
# Only values that match these patterns are stored, in case a response echoes a secret.
_ERROR_CODE_PATTERN = re.compile(r"[a-z][a-z_]{0,47}")
_EXECUTION_ID_PATTERN = re.compile(rb'"executionId"\s*:\s*"([0-9a-f-]{36})"')
_INTEGER_PATTERN = re.compile(r"[0-9]{1,9}")


class _UpstreamErrorDetail(msgspec.Struct):
    code: str = ""
    message: str = ""


class _UpstreamErrorBody(msgspec.Struct):
    error: _UpstreamErrorDetail | str  # A string if it is from Nodaro's web framework.


_decode_error_body = msgspec.json.Decoder(_UpstreamErrorBody).decode


def build_record(
    fingerprint: Callable[[bytes], str], caller: CallerIdentity, method: str, route: RouteMatch
) -> RequestRecord:
    """Build the record of a request that has no response yet."""
    return RequestRecord(
        sent_at=time.time(),
        method=method,
        route=route.template,
        credential=caller.credential,
        prefix=caller.prefix,
        path=fingerprint("/".join(route.masked).encode()) if route.masked else "",
        address=caller.address,
        client=caller.client,
        requires_token=requires_token(method, route.template),
    )


def start_record(context: RequestContext) -> None:
    context.record = build_record(
        context.state.fingerprint, context.caller, context.method, context.route
    )
    if context.has_body:
        context.record.long_running = _is_upload(context.headers) or _waits_for_run(context)
    record_send_time(context)


def needs_response_body(route: str, status: int) -> bool:
    """Return whether the body can contain an error code or an execution ID."""
    return status >= 400 or route in _RUN_ROUTES


def record_response(context: RequestContext, response: UpstreamResponse) -> None:
    """Copy the status, latency, rate-limit headers, error and IDs of `response` to the record."""
    record, route, headers = context.record, context.route, response.headers
    record.status = status = response.status
    if "text/event-stream" in headers.get("content-type", ""):
        record.long_running = True
    if "x-ratelimit-limit" in headers:
        record.header_limit = _parse_integer(headers["x-ratelimit-limit"])
        record.header_remaining = _parse_integer(headers.get("x-ratelimit-remaining", ""))
        record.header_reset = _parse_integer(headers.get("x-ratelimit-reset", ""))
    body = context.response_prefix
    if body and (encoding := headers.get("content-encoding")):
        body = decompress_prefix(body, encoding, MAX_INSPECTED_BYTES)
    if status >= 400:
        _record_upstream_error(record, status, body)
        record.retry_after = _parse_integer(headers.get("retry-after", ""))
    elif body and (match := _EXECUTION_ID_PATTERN.search(body)):
        record.execution_id = match[1].decode()
    # The path segment could be a secret unless Nodaro has accepted it as an organization ID.
    if route.template == INVITATIONS_ROUTE and (
        status == 201 or record.cause == FailureCause.INVITE_CAP
    ):
        record.organization_id = route.masked[0][:64]
    record_duration(context)


def record_retry(context: RequestContext) -> None:
    """Submit a rate-limited attempt that the client will not see, and start the next record."""
    context.state.recorder.record_probe(context.record)
    start_record(context)


def finish_record(context: RequestContext, *, body_pending: bool) -> None:
    """Submit the record of the attempt whose response the client receives.

    If `body_pending`, the record stays open, unless the response is already known to be a failure.
    """
    record = context.record
    record.body_pending = body_pending and not record.cause
    if context.retry_after_seconds is not None:
        record.retry_after = context.retry_after_seconds
    _submit_record(context)


def record_failure(context: RequestContext, failure: GatewayFailure) -> None:
    """Submit the record of a request that ended in `failure` before its response started."""
    record = context.record
    record.counted = record.spent_budget
    record.status, record.code = failure.status, failure.code
    record.cause = _classify_failure(context, failure)
    if failure is GatewayFailure.CLIENT_DISCONNECTED:
        record.status = None
        if context.is_connecting:
            record.code = GatewayFailure.UNREACHABLE.code
            record.cause = FailureCause.GATEWAY_FAILURE.value
        elif context.is_sent and not context.connection.is_reading_body:
            record.cause = FailureCause.RESPONSE_TIMEOUT.value
    record_duration(context)
    _submit_record(context)


def record_interruption(context: RequestContext, failure: GatewayFailure) -> None:
    """Close the open record of a response that ended in `failure` after it had started."""
    record = context.record
    if not record.body_pending:
        return
    record.cause = _classify_failure(context, failure)
    if record.cause != FailureCause.TRUNCATED_RESPONSE:
        record.code = failure.code
    if record.cause:
        record_duration(context)
    finish_record(context, body_pending=False)


def _submit_record(context: RequestContext) -> None:
    """Submit the record, except for `doctor`'s probe, which must not affect health or incidents."""
    is_route_probe = (
        context.raw_path == ROUTE_PROBE_PATH
        and context.method == "GET"
        and not context.caller.credential
        and context.scope["query_string"].startswith(f"{ROUTE_PROBE_PARAMETER}=".encode())
    )
    if not is_route_probe:
        context.state.recorder.record_response(context.record)


def _classify_failure(context: RequestContext, failure: GatewayFailure) -> str:
    """Return the cause of `failure`, or an empty string if the client is responsible."""
    if failure is GatewayFailure.NO_RESPONSE and context.response:
        return FailureCause.TRUNCATED_RESPONSE.value
    return FailureCause.GATEWAY_FAILURE.value if failure.status >= 500 else ""


def _is_upload(headers: dict[bytes, bytes]) -> bool:
    """Return whether a request's body is multipart, large, or of unknown size and not JSON."""
    content_type = headers.get(b"content-type", b"").lower()
    if content_type.startswith(b"multipart/"):
        return True
    if length := headers.get(b"content-length"):
        return float(length) > MAX_JSON_BODY_BYTES  # int() rejects thousands of leading zeros.
    return b"json" not in content_type


def _waits_for_run(context: RequestContext) -> bool:
    query = context.scope["query_string"]
    return bool(query) and ("wait", "true") in parse_qsl(query.decode("latin-1"))


def _parse_error(body: bytes) -> _UpstreamErrorDetail | None:
    """Return the error in `body`, or None if it does not have the shape of Nodaro's errors."""
    try:
        error = _decode_error_body(body).error
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        # Nodaro's JSON is also undecodable if it is longer than `MAX_INSPECTED_BYTES`.
        return _UpstreamErrorDetail() if body.startswith(b'{"error":') else None
    return _UpstreamErrorDetail() if isinstance(error, str) else error


def _record_upstream_error(record: RequestRecord, status: int, body: bytes) -> None:
    parsed_error = _parse_error(body)
    error = parsed_error or _UpstreamErrorDetail()
    record.code = error.code if _ERROR_CODE_PATTERN.fullmatch(error.code) else ""
    cause = classify_response(
        method=record.method,
        route=record.route,
        status=status,
        code=record.code,
        has_token=bool(record.prefix),
        is_json=parsed_error is not None,
    )
    record.cause = cause.value if cause else ""
    if cause is FailureCause.TOKEN_BUDGET:
        record.limit = budget.parse_effective_limit(error.message)
    elif status == 429 or budget.is_uncounted_response(status, record.code, error.message):
        record.counted = False


def _parse_integer(text: str) -> int | None:
    return int(text) if _INTEGER_PATTERN.fullmatch(text) else None
