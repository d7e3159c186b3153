"""Exceptions raised by calls to Nodaro."""


class NodaroError(Exception):
    """A failed call. `code` identifies the failure and is safe to store."""

    code: str

    @property
    def may_have_acted(self) -> bool:
        """Whether the change may have been applied despite the error. Read back to find out."""
        return False


class NotConnectedError(NodaroError):
    """No login is stored."""

    code = "not_connected"


class LoginExpiredError(NodaroError):
    """The login is permanently invalid, and an admin must sign in again."""

    code = "login_ended"


class UnreachableError(NodaroError):
    """The call never reached Nodaro's handler."""

    code = "unreachable"


class SignInUnavailableError(UnreachableError):
    """The login could not be refreshed or verified. The failure is temporary."""

    code = "sign_in_unavailable"


class SignInChangedError(SignInUnavailableError):
    """The stored Supabase URL or key is out of date, and an admin must reconnect."""

    code = "sign_in_changed"


class NoResponseError(NodaroError):
    """The call may have been sent, and no complete response was received."""

    code = "no_answer"

    @property
    def may_have_acted(self) -> bool:
        return True


class TlsError(NoResponseError):
    """The TLS connection failed, usually but not provably before the request was sent."""

    code = "tls_failed"


class ResponseTooLargeError(NoResponseError):
    """The decompressed response body exceeds `transport.MAX_RESPONSE_BYTES`."""

    code = "response_too_large"


class ResponseTooSlowError(NoResponseError):
    """The response was incomplete after `transport.TOTAL_TIMEOUT_SECONDS`."""

    code = "response_too_slow"


class PaginationLimitError(NodaroError):
    """A paginated list exceeds the limit on its page count, total time or total size."""

    code = "pagination_limit"


class UnexpectedResponseError(NodaroError):
    """The response is not Nodaro's: for example, a web page, a redirect or a proxy's error."""

    code = "not_nodaro"

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    @property
    def may_have_acted(self) -> bool:
        return True


class GatewayLoopError(NodaroError):
    """The URL belongs to a Tokendeck gateway, which would forward to itself."""

    code = "own_gateway"


class NodaroHttpError(NodaroError):
    """Nodaro or its Supabase returned an error response."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    @property
    def may_have_acted(self) -> bool:
        return self.status >= 500
