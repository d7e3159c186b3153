"""tokendeck requests [filters]"""

import signal
import sys
from argparse import ArgumentParser
from typing import Any
from zoneinfo import available_timezones

from django.utils import timezone

from dashboard.cli.base import TokendeckCommand
from dashboard.core.csv_export import BYTE_ORDER_MARK, generate_csv_chunks
from dashboard.core.errors import TokendeckError
from dashboard.nodaro.limits import REQUEST_CAUSES
from dashboard.tokens.lookup import find_token
from dashboard.traffic.errors import InvalidFilterError
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.traffic.queries.export import EXPORT_COLUMNS, generate_export_rows
from dashboard.traffic.queries.filters import (
    ANY_LIMIT_TERM,
    NONE_TERM,
    OUTCOMES_BY_TERM,
    parse_filter,
)

# Prevents a name from sending escape sequences to the terminal.
CONTROL_CHARACTER_REPLACEMENTS = {
    code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\r\n"
}


class InvalidZoneOptionError(TokendeckError):
    code = "invalid_zone_option"
    message = "--zone must name a time zone, such as Asia/Seoul or America/Sao_Paulo."


class InvalidFilterOptionError(TokendeckError):
    code = "invalid_filter_option"
    message = "--%(option)s: %(error)s"
    option: str
    error: TokendeckError


class Command(TokendeckCommand):
    help = "Print the request log as CSV, newest first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        token_options = parser.add_mutually_exclusive_group()
        token_options.add_argument(
            "--token", help="token name, id or prefix; includes its rotations"
        )
        token_options.add_argument(
            "--unattributed", action="store_true", help="not attributed to a token"
        )
        parser.add_argument("--cause", choices=[ANY_LIMIT_TERM, *map(str, REQUEST_CAUSES)])
        parser.add_argument("--outcome", choices=list(OUTCOMES_BY_TERM))
        parser.add_argument(
            "--status", help=f"such as 429 or '402, 5xx'; {NONE_TERM} means no response"
        )
        parser.add_argument("--route", help="such as /v1/api/run")
        parser.add_argument("--address", help="the caller's IP address")
        parser.add_argument("--client", help="the caller's client name")
        parser.add_argument("--since", metavar="TIME", help="such as 2h or '2027-01-31 14:05'")
        parser.add_argument("--until", metavar="TIME", help="end of the period (exclusive)")
        parser.add_argument(
            "--zone", default="UTC", help="time zone of input and output, such as Asia/Seoul"
        )
        parser.add_argument(
            "--excel", action="store_true", help="write a UTF-8 byte order mark for Excel"
        )

    def handle(self, *, zone: str, excel: bool, **options: Any) -> None:
        zones = {name.lower(): name for name in available_timezones()}
        if zone.lower() not in zones:
            raise InvalidZoneOptionError
        timezone.activate(zones[zone.lower()])
        if options["unattributed"]:
            options["token"] = NONE_TERM
        elif options["token"] is not None:
            options["token"] = str(find_token(options["token"], include_deleted=True).pk)
        try:
            search = parse_filter(options)
        except InvalidFilterError as invalid:
            raise InvalidFilterOptionError(option=invalid.term, error=invalid.error) from None

        ingest_pending_batches()  # In case no web process is running.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Exit silently when the pipe is closed.
        output, is_terminal = sys.stdout.buffer, sys.stdout.isatty()
        if excel:
            output.write(BYTE_ORDER_MARK.encode())
        for chunk in generate_csv_chunks(EXPORT_COLUMNS, generate_export_rows(search)):
            output.write(
                (chunk.translate(CONTROL_CHARACTER_REPLACEMENTS) if is_terminal else chunk).encode()
            )
