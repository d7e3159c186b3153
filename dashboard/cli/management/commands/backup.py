"""`tokendeck backup`: copies the database."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from dashboard.cli.backup import write_backup
from dashboard.cli.base import TokendeckCommand


class Command(TokendeckCommand):
    help = "Copy the database, without the keys or the Nodaro login. Safe while serving."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)

    def handle(self, *, file: Path, **options: Any) -> None:
        write_backup(file)
        self.stdout.write(f"Wrote {file}. Restoring it requires the keys, which are not included.")
