"""The `tokendeck recover` command."""

from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand
from dashboard.users.queries import get_user_by_email
from dashboard.users.services import SIGN_IN_LINK_TTL_DAYS, create_sign_in_link

DEFAULT_URL = "http://127.0.0.1:8000"


class Command(TokendeckCommand):
    help = "Print a one-time sign-in link for a locked-out user."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email", metavar="EMAIL")

    def handle(self, *, email: str, **options: Any) -> None:
        user = get_user_by_email(email)
        path = create_sign_in_link(actor=Actor.from_os_user(), user=user)
        self.stdout.write(
            f"This link sets a new password for {user.email} and disables their two-factor "
            f"authentication. It works once and expires in {SIGN_IN_LINK_TTL_DAYS} days.\n"
            f"{settings.PUBLIC_URL or DEFAULT_URL}{path}"
        )
        if not settings.PUBLIC_URL:
            self.stdout.write(f"If Tokendeck's URL is not {DEFAULT_URL}, replace that part.")
