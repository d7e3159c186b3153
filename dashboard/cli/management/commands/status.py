"""tokendeck status [--json]"""

import json
from argparse import ArgumentParser
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from rich.console import Console

from dashboard.cli.base import TokendeckCommand
from dashboard.cli.status_output import print_overview
from dashboard.status.overview import read_overview
from dashboard.status.serializers import serialize_status


class Command(TokendeckCommand):
    help = "Show the overview: health, budget per token, recent failures and invites left."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--json", action="store_true", dest="as_json", help="print the overview as JSON"
        )

    def handle(self, *, as_json: bool, **options: Any) -> str | None:
        overview = read_overview()
        if as_json:
            return json.dumps(serialize_status(overview), cls=DjangoJSONEncoder, indent=2)
        print_overview(overview, Console(markup=False, emoji=False, highlight=False))
        return None
