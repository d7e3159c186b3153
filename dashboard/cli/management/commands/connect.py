"""`tokendeck connect`: sign in to Nodaro from a terminal."""

import sys
from argparse import ArgumentParser
from typing import Any

from dashboard.account import discovery
from dashboard.account.credentials import (
    CookieCredentials,
    GoogleAuthRequest,
    GoogleCredentials,
    PasswordCredentials,
    SignInCredentials,
)
from dashboard.account.risks import ConnectionRisk
from dashboard.account.services import connect_account
from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand, prompt_for_line, read_password
from dashboard.core.errors import TokendeckError
from dashboard.nodaro.instance import NodaroInstance


class PasswordOptionUnsupportedError(TokendeckError):
    code = "password_option_unsupported"
    message = "Password sign-in is disabled on this Nodaro; use %(alternative)s."
    alternative: str


class GoogleOptionUnsupportedError(TokendeckError):
    code = "google_option_unsupported"
    message = "Google sign-in is disabled on this Nodaro; use %(alternative)s."
    alternative: str


class SupabaseOptionsRequiredError(TokendeckError):
    code = "supabase_options_required"
    message = "This Nodaro does not publish its Supabase; add --supabase-url and --supabase-key."


class YesOptionRequiredError(TokendeckError):
    code = "yes_option_required"
    message = "Add --yes to accept this: %(risks)s"
    risks: list[ConnectionRisk]

    def __str__(self) -> str:
        return str(self.message) % {"risks": " ".join(map(str, self.risks))}


class ConnectCancelledError(TokendeckError):
    code = "connect_cancelled"
    message = "Nothing was sent or changed."


class Command(TokendeckCommand):
    help = "Connect to a Nodaro account and read its tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("url", metavar="URL", help="the URL of your Nodaro")
        method_group = parser.add_mutually_exclusive_group(required=True)
        method_group.add_argument("--email", help="sign in with this email and a password")
        method_group.add_argument(
            "--google", action="store_true", help="sign in with Google in a browser"
        )
        method_group.add_argument(
            "--cookie-stdin", action="store_true", help="read Nodaro's login cookie from stdin"
        )
        parser.add_argument(
            "--password-stdin", action="store_true", help="read the password from stdin"
        )
        parser.add_argument("--supabase-url", default="", help="if Nodaro does not publish it")
        parser.add_argument(
            "--supabase-key", default="", help="the public (anon) key, if not published"
        )
        parser.add_argument("--yes", action="store_true", help="accept plain HTTP or a changed URL")

    def handle(self, *args: Any, **options: Any) -> None:
        instance = _resolve_instance(
            options["url"], options["supabase_url"], options["supabase_key"]
        )
        methods = discovery.fetch_sign_in_methods(instance)
        if options["email"] is not None and not methods.password:
            alternative = "--google" if methods.google else "--cookie-stdin"
            raise PasswordOptionUnsupportedError(alternative=alternative)
        if options["google"] and not methods.google:
            alternative = "--email" if methods.password else "--cookie-stdin"
            raise GoogleOptionUnsupportedError(alternative=alternative)
        if not options["yes"]:
            _confirm_risks(discovery.list_connection_risks(instance))
        connection = connect_account(
            actor=Actor.from_os_user(),
            instance=instance,
            credentials=_prompt_for_credentials(instance, options),
            confirmed=True,
            on_warning=self.write_warning,
        )
        self.stdout.write(f"Connected to {connection.address} as {connection.account_email}.")


def _resolve_instance(url: str, supabase_url: str, supabase_key: str) -> NodaroInstance:
    instance = discovery.find_instance(url)
    if supabase_url or supabase_key:
        return discovery.apply_supabase_settings(instance, url=supabase_url, key=supabase_key)
    if not instance.has_supabase:
        raise SupabaseOptionsRequiredError
    return instance


def _confirm_risks(risks: list[ConnectionRisk]) -> None:
    if not risks:
        return
    if not sys.stdin.isatty():
        raise YesOptionRequiredError(risks=risks)
    reply = prompt_for_line("\n".join([*map(str, risks), "Continue? [y/N] "]))
    if reply.strip().lower() not in ("y", "yes"):
        raise ConnectCancelledError


def _prompt_for_credentials(instance: NodaroInstance, options: dict[str, Any]) -> SignInCredentials:
    if options["cookie_stdin"]:
        return CookieCredentials(sys.stdin.read())
    if options["google"]:
        auth_request = GoogleAuthRequest()
        prompt = (
            f"Open this in any browser and sign in:\n\n{auth_request.build_url(instance)}\n\n"
            "It redirects to a page that does not load. Paste that page's URL here: "
        )
        return GoogleCredentials(auth_request, prompt_for_line(prompt))
    prompt = f"Password (sent to {instance.supabase_url}): "
    return PasswordCredentials(
        options["email"], read_password(prompt, from_stdin=options["password_stdin"])
    )
