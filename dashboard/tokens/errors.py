"""Errors raised when a token is looked up, created or changed."""

from datetime import datetime

from django.utils.translation import gettext_lazy as _

from dashboard.core import times
from dashboard.core.errors import TokendeckError
from dashboard.tokens.formatting import format_scope


class InvalidLimitError(TokendeckError):
    code = "invalid_limit"
    message = _("The limit must be a whole number from %(min_limit)d to %(max_limit)d.")
    min_limit: int
    max_limit: int


class InvalidTokenNameError(TokendeckError):
    code = "invalid_token_name"
    message = _("The name must be 1 to %(max_length)d characters.")
    max_length: int


class OwnerTooLongError(TokendeckError):
    code = "owner_too_long"
    message = _("The owner must be at most %(max_length)d characters.")
    max_length: int


class TokenNoteTooLongError(TokendeckError):
    code = "token_note_too_long"
    message = _("The note must be at most %(max_length)d characters.")
    max_length: int


class ReasonTooLongError(TokendeckError):
    code = "reason_too_long"
    message = _("The reason must be at most %(max_length)d characters.")
    max_length: int


class NullCharacterError(TokendeckError):
    code = "null_character"
    message = _("Null characters are not allowed.")


class ScopeTooLargeError(TokendeckError):
    code = "scope_too_large"
    message = _("A scope can have at most %(max_workflows)d workflows.")
    max_workflows: int


class SecretInTextError(TokendeckError):
    code = "secret_in_text"
    message = _("The text contains a token secret, which Tokendeck never stores.")


class InvalidScopeError(TokendeckError):
    """Nodaro rejected `workflow_ids`. Removing all of them may leave an account-wide scope."""

    code = "invalid_scope"
    message = _("These workflows were deleted or are in a workspace: %(names)s.")
    workflow_ids: list[str]
    names: list[str]

    def __str__(self) -> str:
        return str(self.message) % {"names": ", ".join(self.names)}


class NoTokensError(TokendeckError):
    code = "no_tokens"
    message = _("There are no tokens yet. Connect to Nodaro, or create one.")


class TokenNotFoundError(TokendeckError):
    """Omits the search text, which may be a secret pasted by mistake."""

    code = "token_not_found"
    message = _("No token has that name, id or prefix. The tokens are: %(names)s.")
    existing_labels: list[str]

    def __str__(self) -> str:
        return str(self.message) % {"names": ", ".join(self.existing_labels)}


class AmbiguousTokenError(TokendeckError):
    code = "ambiguous_token"
    message = _("Multiple tokens match. Specify one by id: %(choices)s.")
    labels_by_nodaro_id: dict[str, str]

    def __str__(self) -> str:
        choices = (f"{key} = {label}" for key, label in self.labels_by_nodaro_id.items())
        return str(self.message) % {"choices": ", ".join(choices)}


class TokenDeletedError(TokendeckError):
    code = "token_deleted"
    message = _("%(token)s has been deleted.")
    token: str


class TokenLeakedError(TokendeckError):
    """A token that was reported as leaked can never be enabled again."""

    code = "token_leaked"
    message = _("A leaked token cannot be enabled again.")
    token: str


class TokenExpiredError(TokendeckError):
    code = "token_expired"
    message = _("This token expired at %(time)s. Move or remove its expiry before enabling it.")
    expires_at: datetime

    def __str__(self) -> str:
        return str(self.message) % {"time": times.format_time(self.expires_at)}


class InvalidExpiryError(TokendeckError):
    code = "invalid_expiry"
    message = _("The expiry must be in the future, and at most %(max_years)d years from now.")
    max_years: int


class DetailsConflictError(TokendeckError):
    """The fields in `field_names` no longer have the values that the caller read."""

    code = "details_conflict"
    message = _("Another user changed these details. Nothing was saved.")
    field_names: list[str]


class DetailsNotSavedError(TokendeckError):
    """The rename failed or is unconfirmed, so the local fields of the same edit were not saved."""

    code = "details_not_saved"
    message = _("%(cause)s Your changes to the other fields were not saved.")
    cause: TokendeckError


class LimitConflictError(TokendeckError):
    """The limit is no longer the one that the caller read."""

    code = "limit_conflict"
    message = _("Another user changed the limit to %(current)s. Your change was not saved.")
    current: int


class ScopeConflictError(TokendeckError):
    """The scope is no longer the one that the caller read."""

    code = "scope_conflict"
    message = _("Another user changed the scope to %(current)s. Your change was not saved.")
    current: list[str]
    names: list[str]

    def __str__(self) -> str:
        current = ", ".join(self.names) or format_scope(self.current)
        return str(self.message) % {"current": current}


class ChangeNotAppliedError(TokendeckError):
    code = "change_not_applied"
    message = _("Nodaro responded but did not apply the change.")


class ChangeUnconfirmedError(TokendeckError):
    """The call got no response, and Nodaro does not show the change yet."""

    code = "change_unconfirmed"
    message = _(
        "%(cause)s The change is not applied yet, but Nodaro may still apply it. "
        "It is safe to try again."
    )
    cause: TokendeckError


class ChangeOutcomeUnknownError(ChangeUnconfirmedError):
    """The call failed after it may have been applied, and reading the token back failed too."""

    code = "change_outcome_unknown"
    message = _("%(cause)s The outcome of the change is unknown until Nodaro responds again.")


class NoFreeSlotError(TokendeckError):
    """The account already has the maximum number of tokens."""

    code = "no_free_slot"
    message = _("All 10 token slots are in use, and disabled tokens count too.")


class TokenAlreadyCreatedError(TokendeckError):
    """A token was already created with this idempotency key."""

    code = "token_already_created"
    message = _("%(token)s was already created, and its secret cannot be shown again.")
    token_id: int
    token: str


class WorkspaceNotBoundError(TokendeckError):
    code = "workspace_not_bound"
    message = _("Nodaro did not bind the new token to its workspace.")


class TokenSettingsMismatchError(TokendeckError):
    code = "token_settings_mismatch"
    message = _("Nodaro created the token with different settings than requested.")
