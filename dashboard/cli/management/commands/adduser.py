"""The `tokendeck adduser` command."""

from argparse import ArgumentParser
from typing import Any

from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand, read_password
from dashboard.users.emails import normalize_email
from dashboard.users.errors import PasswordMismatchError
from dashboard.users.models import Role
from dashboard.users.services import create_user


class Command(TokendeckCommand):
    help = "Add a user with a password."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email", metavar="EMAIL")
        parser.add_argument("--role", choices=Role.values, required=True)
        parser.add_argument(
            "--password-stdin", action="store_true", help="read the password from stdin"
        )

    def handle(self, *, email: str, role: str, password_stdin: bool, **options: Any) -> None:
        email = normalize_email(email)
        password = read_password("Password: ", from_stdin=password_stdin)
        if not password_stdin and password != read_password("Confirm password: ", from_stdin=False):
            raise PasswordMismatchError
        create_user(actor=Actor.from_os_user(), email=email, role=Role(role), password=password)
        self.stdout.write(f"Added {email} as {role}.")
