"""tokendeck limit TOKEN N"""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from django.utils.translation import gettext as _

from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand
from dashboard.core import times
from dashboard.tokens.lookup import find_or_fetch_token
from dashboard.tuning.queries import get_active_raise
from dashboard.tuning.services import set_limit


class Command(TokendeckCommand):
    help = "Change a token's limit (requests/min)."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("token", metavar="TOKEN", help="token name, id or prefix")
        parser.add_argument("limit", metavar="N", help="a whole number from 1 to 120")
        parser.add_argument(
            "--minutes", type=_parse_minutes, help="restore the usual limit after this many minutes"
        )
        parser.add_argument("--reason", default="", help="reason to record in the audit log")

    def handle(
        self, *, token: str, limit: str, minutes: int | None, reason: str, **options: Any
    ) -> str:
        target = find_or_fetch_token(token)
        had_raise = get_active_raise(target) is not None
        set_limit(
            token=target, limit=limit, minutes=minutes, actor=Actor.from_os_user(), reason=reason
        )
        params = {"token": target.label, "limit": target.rate_limit}
        sentences = [_("The limit of %(token)s is %(limit)d/min.") % params]
        if target.is_propagating:
            sentences.append(_("Nodaro can take 60 s to apply it."))
        if active_raise := get_active_raise(target):
            params = {
                "usual": active_raise.usual_limit,
                "time": times.format_time(active_raise.ends_at),
            }
            sentences.append(
                _("It reverts to %(usual)d at %(time)s, or when Tokendeck next runs.") % params
            )
        elif had_raise:
            sentences.append(_("The temporary raise has ended."))
        if (predecessor := target.predecessor) and predecessor.is_usable:
            params = {"token": predecessor.label, "limit": predecessor.rate_limit}
            sentences.append(_("The old token, %(token)s, keeps its limit of %(limit)d.") % params)
        return " ".join(sentences)


def _parse_minutes(text: str) -> int:
    if not text.strip().isdecimal():
        raise ArgumentTypeError("expected a whole number of minutes, such as 60 for an hour")
    return int(text)
