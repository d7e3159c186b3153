"""Scopes, names and remedies of Nodaro's rate limits."""

from enum import StrEnum

from dashboard.nodaro.error_texts import ErrorText, gettext_noop


class LimitScope(StrEnum):
    """The callers that share one quota. Each value is its label."""

    TOKEN = gettext_noop("Per token")
    USER = gettext_noop("Per user")
    ACCOUNT = gettext_noop("Per account")
    ORGANIZATION = gettext_noop("Per organization")
    ADDRESS = gettext_noop("Per IP address")
    USER_OR_ADDRESS = gettext_noop("Per user, or per IP address without a token")
    TRIGGER = gettext_noop("Per trigger")
    SESSION = gettext_noop("Per session or user")
    SERVER = gettext_noop("Shared by all users")
    MIXED = gettext_noop("Per token and per user")


# By scope, and by whether the 429 has Retry-After. None is any other scope, or "not always".
_SCOPE_REMEDIES: dict[tuple[LimitScope | None, bool | None], str] = {
    (LimitScope.TOKEN, True): gettext_noop(
        "Retry after the Retry-After delay. Each token has its own quota here, and raising the "
        "token limit won’t change it."
    ),
    (LimitScope.USER, True): gettext_noop(
        "Retry after the Retry-After delay. All of the account’s tokens share this quota."
    ),
    (LimitScope.USER, False): gettext_noop(
        "Back off until the quota resets; Nodaro sends no Retry-After. All of the account’s "
        "tokens share this quota."
    ),
    (LimitScope.USER, None): gettext_noop(
        "Back off, honoring Retry-After if it is sent. All of the account’s tokens share this "
        "quota."
    ),
    (LimitScope.ADDRESS, True): gettext_noop(
        "Retry after the Retry-After delay, or call Nodaro directly: callers behind the gateway "
        "share its IP address."
    ),
    (LimitScope.ADDRESS, False): gettext_noop(
        "Back off until the quota resets; Nodaro sends no Retry-After. Callers behind the gateway "
        "share its IP address."
    ),
    (LimitScope.ADDRESS, None): gettext_noop(
        "Wait, or call Nodaro directly: callers behind the gateway share its IP address."
    ),
    (LimitScope.USER_OR_ADDRESS, True): gettext_noop(
        "Retry after the Retry-After delay. The account’s tokens share one quota, and callers "
        "without a token share that of the gateway’s IP address."
    ),
    (None, True): gettext_noop(
        "Retry after the Retry-After delay. Raising the token limit won’t help."
    ),
    (None, None): gettext_noop(
        "Back off, honoring Retry-After if it is sent. Raising the token limit won’t help."
    ),
}

_CONCURRENCY_REMEDY = gettext_noop(
    "Let one of the account’s requests finish before sending another. Nodaro sends no Retry-After."
)
_SESSION_MINUTE_REMEDY = gettext_noop(
    "Slow the editor session down and retry in a minute. Nodaro sends no Retry-After."
)
_SESSION_HOUR_REMEDY = gettext_noop(
    "Wait up to an hour for the editor session’s quota to reset. Nodaro sends no Retry-After."
)
_REGISTRATION_REMEDY = gettext_noop(
    "Complete or reuse a pending registration, or wait up to 24 hours. Callers behind the gateway "
    "share its IP address."
)

CODE_TEXTS = {
    "audio_busy": ErrorText(gettext_noop("Audio measurements"), _CONCURRENCY_REMEDY),
    "busy": ErrorText(
        gettext_noop("Editor project saves"),
        gettext_noop("Send one save at a time per account, and retry after the Retry-After delay."),
    ),
    "cloud_connect_rate_limited": ErrorText(
        gettext_noop("Nodaro Cloud connections"), _REGISTRATION_REMEDY
    ),
    "crew_rate_limited": ErrorText(gettext_noop("Editor crew updates"), _SESSION_MINUTE_REMEDY),
    "daily_budget": ErrorText(
        gettext_noop("Daily site inspections"),
        gettext_noop("Retry tomorrow. All of the server’s users share this quota."),
    ),
    "daily_limit_reached": ErrorText(
        gettext_noop("Daily messages"),
        gettext_noop("Retry tomorrow. All of the account’s tokens share this quota."),
    ),
    "exports_rate_limited": ErrorText(gettext_noop("Editor exports"), _SESSION_HOUR_REMEDY),
    "frames_budget_exhausted": ErrorText(
        gettext_noop("Editor frames per hour"), _SESSION_HOUR_REMEDY
    ),
    "frames_rate_limited": ErrorText(
        gettext_noop("Editor frames per minute"), _SESSION_MINUTE_REMEDY
    ),
    "input_busy": ErrorText(gettext_noop("External media inputs"), _CONCURRENCY_REMEDY),
    "lip_sync_audio_busy": ErrorText(gettext_noop("Lip-sync measurements"), _CONCURRENCY_REMEDY),
    "projects_rate_limited": ErrorText(
        gettext_noop("Editor project lists"),
        gettext_noop("Slow the editor session down, and retry after the Retry-After delay."),
    ),
    "runs_rate_limited": ErrorText(gettext_noop("Editor runs"), _SESSION_MINUTE_REMEDY),
    "shows_rate_limited": ErrorText(gettext_noop("Editor show commands"), _SESSION_MINUTE_REMEDY),
    "too_many_imports": ErrorText(gettext_noop("Recording imports"), _CONCURRENCY_REMEDY),
    "too_many_open_registrations": ErrorText(
        gettext_noop("Pending OAuth registrations"), _REGISTRATION_REMEDY
    ),
    "too_many_open_uploads": ErrorText(
        gettext_noop("Open large uploads"),
        gettext_noop("Complete or abort one of the account’s large uploads first."),
    ),
    "too_many_sessions": ErrorText(
        gettext_noop("Open editor sessions"),
        gettext_noop("Close an editor session before opening another."),
    ),
    "too_many_uploads": ErrorText(gettext_noop("Concurrent proxy uploads"), _CONCURRENCY_REMEDY),
    "too_many_uploads_in_progress": ErrorText(
        gettext_noop("Uploads in progress"),
        gettext_noop(
            "Upload fewer of the account’s files at once, and retry after the Retry-After delay."
        ),
    ),
}
"""The limits that have an error code of their own."""


def get_scope_remedy(scope: LimitScope | None, *, sends_retry_after: bool | None) -> str:
    """Return the remedy for a limit with no code of its own. None means unknown or not always."""
    return (
        _SCOPE_REMEDIES.get((scope, sends_retry_after))
        or _SCOPE_REMEDIES.get((None, sends_retry_after))
        or _SCOPE_REMEDIES[None, None]
    )
