"""The gateway's record of one request. It contains no secret, query string or body."""

from enum import StrEnum

import msgspec

from dashboard.nodaro.budget import is_ambiguous_response
from dashboard.nodaro.limits import FailureCause
from dashboard.nodaro.window import CountedRequest

PREFIX_LENGTH = 8
MAX_QUEUE_SECONDS = 120  # Upper bound of smoothing's maximum queue time.
# A GET of this path with this query parameter and no credential is forwarded but not recorded.
ROUTE_PROBE_PATH = "/v1/version"
ROUTE_PROBE_PARAMETER = "tokendeck_doctor"


class NotQueuedReason(StrEnum):
    """Why a budget 429 reached the client instead of being queued. The values are stored."""

    SMOOTHING_OFF = "smoothing_off"
    WAIT_TOO_LONG = "wait_too_long"
    QUEUE_FULL = "queue_full"
    BODY_TOO_LARGE = "body_too_large"
    GATEWAY_STOPPING = "gateway_stopping"


class RequestRecord(msgspec.Struct, kw_only=True, array_like=True, gc=False):
    """A request record. Encoded as a positional array, so append new fields, with a default."""

    sent_at: float
    """Epoch seconds at which the request was sent to Nodaro, after any queue time."""
    method: str
    route: str
    credential: str = ""
    """A keyed fingerprint, or empty if the request had no credential."""
    prefix: str = ""
    """The credential's first characters, as Nodaro lists them, if it is a personal token."""
    path: str = ""
    """A keyed fingerprint of the masked path segments."""
    address: str = ""
    client: str = ""
    counted: bool = False
    """Whether the request counts against the token's budget.

    Reset if the response shows otherwise.
    """
    requires_token: bool = False

    duration_ms: float | None = None
    """Time until the response started, or until the request failed or was truncated.

    None while the request is open.
    """
    status: int | None = None
    """None if no response was received."""
    code: str = ""
    cause: str = ""
    limit: int | None = None
    """The N of "Max N per minute" in a budget 429."""
    header_limit: int | None = None
    header_remaining: int | None = None
    header_reset: int | None = None
    retry_after: int | None = None
    execution_id: str = ""
    organization_id: str = ""

    waited_ms: float = 0
    probe: bool = False
    """Whether smoothing hid this 429 from the client. It affects the window but no count."""
    number: int = 0
    """Assigned by the recorder. A later record with the same number replaces an open one."""
    long_running: bool = False
    """Whether `duration_ms` is not latency: a run with ?wait=true, an upload or a stream."""
    body_pending: bool = False
    """Whether the response has started and its body is still being relayed."""
    not_queued_reason: str = ""
    """A `NotQueuedReason`, if the client received a budget 429."""

    @property
    def is_open(self) -> bool:
        """Whether a later record will replace this one."""
        return self.body_pending or (self.duration_ms is None and self.status is None)

    @property
    def succeeded(self) -> bool:
        """Whether the response is a 2xx that was not truncated."""
        return self.has_success_status and not self.cause

    @property
    def has_success_status(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def is_over_budget(self) -> bool:
        return self.cause == FailureCause.TOKEN_BUDGET

    @property
    def proves_credential(self) -> bool:
        """Whether the response is one that Nodaro sends only for a valid credential."""
        is_out_of_credits = self.cause == FailureCause.OUT_OF_CREDITS
        return self.requires_token and (
            self.has_success_status or self.is_over_budget or is_out_of_credits
        )

    @property
    def spent_budget(self) -> bool:
        return self.counted and not self.is_over_budget

    @property
    def avoided_rate_limit(self) -> bool:
        """Whether the request was accepted after queueing instead of being rate limited."""
        return self.waited_ms > 0 and self.counted and self.status is not None and not self.cause

    def convert_to_attempt(self) -> CountedRequest | None:
        """Return the window rule's input, or None if the request cannot affect the budget."""
        is_ambiguous = bool(self.prefix) and is_ambiguous_response(
            self.route, self.status, self.code
        )
        if not (self.counted or is_ambiguous):
            return None
        if self.status is None or self.cause == FailureCause.GATEWAY_FAILURE:
            return CountedRequest(self.sent_at)
        return CountedRequest(
            self.sent_at,
            self.sent_at + (self.duration_ms or 0) / 1000,
            self.is_over_budget,
            self.limit,
            # An edge proxy may have failed before it forwarded the request.
            is_ambiguous or self.cause == FailureCause.EDGE_ERROR,
            self.counted,
        )


encode_record = msgspec.json.Encoder().encode
decode_records = msgspec.json.Decoder(RequestRecord).decode_lines
