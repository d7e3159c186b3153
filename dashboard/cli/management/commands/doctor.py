"""tokendeck doctor [--json]"""

import json
import sys
from argparse import ArgumentParser
from typing import Any

from dashboard.cli.base import TokendeckCommand
from dashboard.doctor.formatting import format_report, serialize_report
from dashboard.doctor.runner import run_checks


class Command(TokendeckCommand):
    help = "Run read-only checks of the connection, and print a report that is safe to share."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--json", action="store_true", dest="as_json", help="print the report as JSON"
        )

    def handle(self, *, as_json: bool, **options: Any) -> None:
        report = run_checks()
        self.stdout.write(
            json.dumps(serialize_report(report), indent=2) if as_json else format_report(report)
        )
        if report.has_failures:
            sys.exit(1)
