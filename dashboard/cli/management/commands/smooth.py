"""tokendeck smooth TOKEN SECONDS"""

from argparse import ArgumentParser
from typing import Any

from django.utils.translation import gettext as _

from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand
from dashboard.tokens.lookup import find_or_fetch_token
from dashboard.tuning.formatting import format_queue_time_warning
from dashboard.tuning.queries import get_max_queue_seconds
from dashboard.tuning.services import set_smoothing


class Command(TokendeckCommand):
    help = "Queue a token's rate-limited requests at the gateway until budget is available."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("token", metavar="TOKEN", help="token name, id or prefix")
        parser.add_argument(
            "seconds", metavar="SECONDS", help="maximum queue time, up to 120; 0 for off"
        )
        parser.add_argument("--reason", default="", help="reason to record in the audit log")

    def handle(self, *, token: str, seconds: str, reason: str, **options: Any) -> str:
        target = find_or_fetch_token(token)
        set_smoothing(actor=Actor.from_os_user(), token=target, seconds=seconds, reason=reason)
        if not (max_queue_seconds := get_max_queue_seconds(target)):
            return _("Smoothing is off for %(token)s.") % {"token": target.label}
        summary = _(
            "Requests for %(token)s are queued for up to %(seconds)d s at the gateway. "
            "Clients need a longer timeout."
        ) % {"token": target.label, "seconds": max_queue_seconds}
        return f"{summary} {format_queue_time_warning(max_queue_seconds)}".strip()
