"""The base class and helpers of Tokendeck's commands."""

import getpass
import sys
from typing import Any, NoReturn

from django.core.management.base import BaseCommand, CommandParser

from dashboard.cli.errors import NoTerminalError, UsageError
from dashboard.core.schema import open_database


class TokendeckCommand(BaseCommand):
    """A command that opens the database first, and fails by raising a `TokendeckError`."""

    requires_system_checks: list[str] = []
    suppressed_base_arguments = {
        "--force-color",
        "--no-color",
        "--pythonpath",
        "--settings",
        "--traceback",
        "--verbosity",
        "--version",
    }
    upgrades_database = False

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        def raise_usage_error(message: str) -> NoReturn:
            raise UsageError(command=subcommand, detail=message[0].upper() + message[1:])

        parser = super().create_parser(prog_name, subcommand, **kwargs)
        parser.error = raise_usage_error  # type: ignore[method-assign]
        return parser

    def execute(self, *args: Any, **options: Any) -> str | None:
        open_database(upgrade=self.upgrades_database)
        return super().execute(*args, **options)

    def write_warning(self, warning: object) -> None:
        self.stderr.write(f"Warning: {warning}")


def prompt_for_line(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline()


def read_password(prompt: str, *, from_stdin: bool) -> str:
    if from_stdin:  # A file saved on Windows may begin with a byte-order mark.
        return sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n")
    if not sys.stdin.isatty():
        raise NoTerminalError
    return getpass.getpass(prompt)
