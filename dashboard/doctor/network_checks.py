"""The checks that send no credential: clock skew and the gateway's route to Nodaro."""

import secrets
import time
from email.utils import mktime_tz, parsedate_tz

import requests
from django.conf import settings

from dashboard.doctor.results import CheckResult, CheckStatus, ResultCode, build_error_params
from dashboard.nodaro.errors import NodaroError, NodaroHttpError, UnexpectedResponseError
from dashboard.nodaro.transport import decode_response, send_http_request
from dashboard.traffic.records import ROUTE_PROBE_PARAMETER, ROUTE_PROBE_PATH

WARNING_SKEW_SECONDS = 5
FAILURE_SKEW_SECONDS = 30
"""The period of a two-factor code."""


def check_clock_skew(api_url: str) -> CheckResult:
    sent_at = time.time()
    try:
        response = _send_probe(api_url)
    except NodaroError as error:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.CALL_FAILED, build_error_params(error))
    received_at = time.time()
    if not (date := parsedate_tz(response.headers.get("Date", ""))):
        return CheckResult(CheckStatus.SKIPPED, ResultCode.DATE_HEADER_MISSING)
    return classify_clock_skew(sent_at=sent_at, received_at=received_at, date=mktime_tz(date))


def classify_clock_skew(*, sent_at: float, received_at: float, date: int) -> CheckResult:
    """Compare the local times of a request with its `date` header, which is truncated to seconds.

    The skew is known only as a range, so latency never causes a warning or a pass.
    """
    min_skew, max_skew = sent_at - (date + 1), received_at - date
    proven_skew = max(min_skew, -max_skew)
    if proven_skew >= WARNING_SKEW_SECONDS:
        return CheckResult(
            CheckStatus.FAILED if proven_skew >= FAILURE_SKEW_SECONDS else CheckStatus.WARNING,
            ResultCode.CLOCK_AHEAD if min_skew > 0 else ResultCode.CLOCK_BEHIND,
            {"skew_seconds": int(proven_skew)},
        )
    if max(max_skew, -min_skew) > WARNING_SKEW_SECONDS:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.CLOCK_INCONCLUSIVE)
    params = {"max_skew_seconds": WARNING_SKEW_SECONDS}
    return CheckResult(CheckStatus.PASSED, ResultCode.CLOCK_SYNCHRONIZED, params)


def check_gateway_route() -> CheckResult:
    if not settings.GATEWAY_URL:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.GATEWAY_URL_MISSING)
    try:
        if not _is_gateway(settings.GATEWAY_URL):
            return CheckResult(CheckStatus.FAILED, ResultCode.GATEWAY_UNRECOGNIZED)
    except NodaroError:
        return CheckResult(CheckStatus.FAILED, ResultCode.GATEWAY_NOT_RESPONDING)
    try:
        _send_probe(settings.GATEWAY_URL)
    except NodaroError as error:
        if error.code == "gateway_not_connected":
            return CheckResult(CheckStatus.FAILED, ResultCode.GATEWAY_NOT_CONNECTED)
        params = build_error_params(error)
        return CheckResult(CheckStatus.FAILED, ResultCode.GATEWAY_ROUTE_FAILED, params)
    return CheckResult(CheckStatus.PASSED, ResultCode.GATEWAY_FORWARDING)


def _is_gateway(url: str) -> bool:
    """Return whether `url` rejects a path outside /v1/ with the gateway's own error code."""
    try:
        send_http_request("GET", f"{url}/")
    except (NodaroHttpError, UnexpectedResponseError) as error:
        if error.status >= 500:  # From a reverse proxy whose gateway is down.
            raise
        return error.code == "gateway_not_found"
    return False


def _send_probe(base_url: str) -> requests.Response:
    """Request Nodaro's public version route, with a random query that bypasses caches."""
    query = {ROUTE_PROBE_PARAMETER: secrets.token_hex(8)}
    response = send_http_request("GET", base_url + ROUTE_PROBE_PATH, query=query)
    decode_response(response, dict[str, object])
    return response
