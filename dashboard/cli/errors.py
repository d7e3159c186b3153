"""Errors raised by the command line itself."""

from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class UsageError(TokendeckError):
    """argparse rejected the arguments, and gave `detail` as the reason."""

    code = "usage"
    message = "%(detail)s; see `tokendeck %(command)s --help`."
    command: str
    detail: str


class UnknownCommandError(TokendeckError):
    code = "unknown_command"
    message = "%(name)r is not a command; choose from %(commands)s."
    name: str
    commands: list[str]

    def __str__(self) -> str:
        return str(self.message) % {"name": self.name, "commands": ", ".join(self.commands)}


class NoTerminalError(TokendeckError):
    code = "no_terminal"
    message = "There is no terminal to prompt for the password; use --password-stdin."


class StdoutClosedError(TokendeckError):
    code = "stdout_closed"
    message = _("Standard output is closed, so the secret would be lost.")


class BackupExistsError(TokendeckError):
    code = "backup_exists"
    message = "%(path)s already exists; choose a new path."
    path: str


class NothingToBackUpError(TokendeckError):
    code = "nothing_to_back_up"
    message = (
        "There is nothing to back up in %(database)s: check TOKENDECK_DATA_DIR and DATABASE_URL."
    )
    database: str


class BackupWriteError(TokendeckError):
    code = "backup_write_failed"
    message = "%(path)s cannot be written: %(cause)s."
    path: str
    cause: str | None


class PgDumpNotFoundError(TokendeckError):
    code = "pg_dump_not_found"
    message = "A backup of PostgreSQL needs pg_dump, which is not on the PATH."


class PgDumpPooledError(TokendeckError):
    code = "pg_dump_pooled"
    message = (
        "pg_dump is unsafe through a connection pooler; "
        "run this command with a DATABASE_URL that points at PostgreSQL itself."
    )


class PgDumpFailedError(TokendeckError):
    code = "pg_dump_failed"
    message = "%(stderr)s"
    stderr: str
