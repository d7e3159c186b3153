"""`tokendeck erase`: erase the Nodaro account's data, so that another can be connected."""

import sys
import time
from argparse import ArgumentParser
from typing import Any

from dashboard.account.errors import NoAccountToEraseError
from dashboard.account.models import Connection
from dashboard.account.services import start_erasure
from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand, prompt_for_line
from dashboard.core.errors import TokendeckError
from dashboard.runtime.scheduler import JobScheduler

POLL_INTERVAL_SECONDS = 0.2
PROMPT = (
    "This permanently erases the tokens, requests, runs, incidents, alerts, invites and rotations\n"
    "that Tokendeck stores for {email} at {address}.\n"
    "The tokens keep working at Nodaro. Enter the account's email to confirm: "
)


class ConfirmOptionRequiredError(TokendeckError):
    code = "confirm_option_required"
    message = "Add --confirm %(email)s to erase that account's data permanently."
    email: str


class Command(TokendeckCommand):
    help = "Erase the Nodaro account's data, to connect another account."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--confirm", metavar="EMAIL", help="the account's email, instead of a prompt"
        )

    def handle(self, *, confirm: str | None, **options: Any) -> None:
        connection = Connection.get_current()
        if not connection.account_id:
            raise NoAccountToEraseError
        if not connection.is_erasing:
            start_erasure(
                actor=Actor.from_os_user(),
                confirmation=_prompt_for_email(connection) if confirm is None else confirm,
                on_warning=self.write_warning,
            )
        self.stdout.write(f"Erasing the data of {connection.account_email}...")
        # The holder of the jobs lease erases: a running server, or otherwise this scheduler.
        with JobScheduler({}).run_in_background():
            while Connection.get_current().is_erasing:
                time.sleep(POLL_INTERVAL_SECONDS)
        self.stdout.write("Erased. Connect an account with `tokendeck connect`.")


def _prompt_for_email(connection: Connection) -> str:
    if not sys.stdin.isatty():
        raise ConfirmOptionRequiredError(email=connection.account_email)
    return prompt_for_line(
        PROMPT.format(email=connection.account_email, address=connection.address)
    )
