"""A fake TOTP authenticator app."""

import re
import time
from base64 import b32decode

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP


class AuthenticatorApp:
    def __init__(self, key):
        self.key = key

    def generate_code(self):
        return TOTP(b32decode(self.key), 6, SHA1(), 30).generate(int(time.time())).decode()


def enable_two_factor(client):
    """Enable two-factor authentication and return the app, with `recovery_codes` set."""
    app = AuthenticatorApp(re.search(r">([A-Z2-7]{32})<", client.get("/auth/two-step/on/").text)[1])
    response = client.post("/auth/two-step/on/", {"code": app.generate_code()}, follow=True)
    app.recovery_codes = re.findall(r"\b\d{8}$", response.text, re.MULTILINE)
    return app
