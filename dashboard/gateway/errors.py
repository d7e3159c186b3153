"""Error responses that the gateway generates: Nodaro's error shape, with a `gateway_` code."""

from enum import Enum

import msgspec

from dashboard.gateway.asgi import Headers


class GatewayFailure(Enum):
    """An HTTP status, error code and message. Codes are released and stored: never change one."""

    BAD_REQUEST = 400, "gateway_bad_request", "The request is not valid HTTP/1.1."
    BAD_PATH = (
        400,
        "gateway_bad_path",
        "The path must not name a host or contain a . or .. segment.",
    )
    NOT_FOUND = (
        404,
        "gateway_not_found",
        "The gateway forwards only the REST API under /v1/. MCP, at /mcp on its own host, does"
        " not pass through it: connect MCP clients to Nodaro directly.",
    )
    CLIENT_TIMEOUT = 408, "gateway_client_stalled", "Timed out reading the request."
    # Only the web port sends it: the gateway streams a body of any size.
    BODY_TOO_LARGE = 413, "gateway_body_too_large", "The request body must fit in 256 KiB."
    HEADERS_TOO_LARGE = (
        431,
        "gateway_headers_too_large",
        "The path and headers together must fit in 32 KiB, with at most 256 headers.",
    )
    # Never sent: only its code is used, in the request log.
    CLIENT_DISCONNECTED = 499, "gateway_client_left", "The client disconnected before the response."
    UNREACHABLE = (
        502,
        "gateway_unreachable",
        "The gateway could not connect to Nodaro. The request was not sent.",
    )
    NO_RESPONSE = (
        502,
        "gateway_no_answer",
        "The connection to Nodaro was lost. Nodaro may have processed the request.",
    )
    NOT_CONNECTED = 503, "gateway_not_connected", "Tokendeck is not connected to Nodaro yet."
    STOPPING = (
        503,
        "gateway_stopping",
        "The gateway stopped before Nodaro responded. Nodaro may have processed the request.",
    )
    TIMEOUT = (
        504,
        "gateway_timeout",
        "Nodaro did not respond in time. It may have processed the request.",
    )

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status = status
        self.code = code
        self.message = message
        self.body = msgspec.json.encode({"error": {"code": code, "message": message}})
        self.headers: Headers = [
            (b"content-type", b"application/json; charset=utf-8"),
            (b"content-length", b"%d" % len(self.body)),
        ]


class GatewayError(Exception):
    """Aborts a request. The client receives `failure` as the response."""

    def __init__(self, failure: GatewayFailure) -> None:
        self.failure = failure
