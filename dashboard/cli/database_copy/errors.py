"""Errors of `copy-database`. None includes the URL, as it has a password."""

from dashboard.core.errors import TokendeckError


class SourceNotSqliteError(TokendeckError):
    code = "copy_source_not_sqlite"
    message = "The source must be SQLite: unset DATABASE_URL until the copy is complete."


class SourceMissingError(TokendeckError):
    code = "copy_source_missing"
    message = "There is no database at %(path)s: check TOKENDECK_DATA_DIR."
    path: str


class SourceInUseError(TokendeckError):
    code = "copy_source_in_use"
    message = (
        "Another process has %(path)s open, and its later writes would be lost. "
        "Stop `tokendeck serve` and other commands, then try again."
    )
    path: str


class SourceUnreadableError(TokendeckError):
    code = "copy_source_unreadable"
    message = "%(path)s cannot be read: %(cause)s. Nothing was copied."
    path: str
    cause: str


class TargetNotEmptyError(TokendeckError):
    code = "copy_target_not_empty"
    message = "The target database already has tables, such as %(table)s; choose an empty one."
    table: str


class RowRejectedError(TokendeckError):
    code = "copy_row_rejected"
    message = "PostgreSQL rejected a row of %(table)s: %(cause)s. Nothing was copied."
    table: str
    cause: str


class RowCountMismatchError(TokendeckError):
    code = "copy_row_count_mismatch"
    message = (
        "%(table)s has %(source_count)d rows in SQLite but %(target_count)d in PostgreSQL. "
        "Nothing was copied."
    )
    table: str
    source_count: int
    target_count: int
