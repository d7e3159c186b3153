"""`tokendeck copy-database`: moves a SQLite installation to PostgreSQL."""

# ruff: noqa: N999 (Django names a command after its module.)

from argparse import ArgumentParser
from typing import Any, NoReturn

from django.core.management.base import CommandParser

from dashboard.cli.base import TokendeckCommand
from dashboard.cli.database_copy.copying import copy_database
from dashboard.cli.database_copy.source import require_sqlite_file
from dashboard.cli.errors import UsageError
from dashboard.core import config, secret_keys


class Command(TokendeckCommand):
    help = "Copy the SQLite database to an empty PostgreSQL database. Stop the server first."

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        def raise_usage_error(message: str) -> NoReturn:
            """Omit `message`, which quotes the arguments and so the password."""
            raise UsageError(command=subcommand, detail="Expected one argument, DATABASE_URL")

        parser = super().create_parser(prog_name, subcommand, **kwargs)
        parser.error = raise_usage_error  # type: ignore[method-assign]
        return parser

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "url",
            metavar="DATABASE_URL",
            help="postgresql://user@host:5432/name, with the password in it or in PGPASSWORD",
        )

    def execute(self, *args: Any, **options: Any) -> str | None:
        require_sqlite_file()  # Opening the wrong database would create tables in it.
        return super().execute(*args, **options)

    def handle(self, *, url: str, **options: Any) -> None:
        row_counts = copy_database(config.parse_postgresql_url(url), self.write_progress)
        self.stdout.write(
            f"Copied and verified {sum(row_counts.values()):,} rows in {len(row_counts)} tables.\n"
            "To use the copy, set DATABASE_URL, and give every machine these keys:"
        )
        for key in (secret_keys.SECRET_KEY_SOURCE, secret_keys.ENCRYPTION_KEY_SOURCE):
            self.stdout.write(f"  {key.setting}: the current value of {key.location}")
        self.stdout.write(
            "Do not serve the SQLite database again: that would revoke the Nodaro login."
        )

    def write_progress(self, line: str) -> None:
        self.stderr.write(line, style_func=str)
