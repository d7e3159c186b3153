"""`tokendeck rekey`: re-encrypt every stored secret with a new encryption key."""

from typing import Any

from dashboard.cli.base import TokendeckCommand
from dashboard.core.encryption import reencrypt_fields
from dashboard.users import two_factor


class Command(TokendeckCommand):
    help = "Re-encrypt all stored secrets with the first encryption key."

    def handle(self, **options: Any) -> None:
        reencrypt_fields()
        two_factor.reencrypt_secrets()
        self.stdout.write("Everything is encrypted with the first key. Any others can be removed.")
