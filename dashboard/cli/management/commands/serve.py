"""`tokendeck serve`: runs the dashboard and the gateway."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from django.conf import settings
from django.db import Error, connection

from dashboard.cli.base import TokendeckCommand
from dashboard.runtime.environment import apply_default_settings
from dashboard.runtime.listeners import Listener, parse_port
from dashboard.runtime.supervisor import ReloadOptions, Supervisor
from dashboard.runtime.worker import SERVER_ENTRY_POINTS
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.users.sign_in_links import create_first_admin_link


class Command(TokendeckCommand):
    help = "Run the dashboard and the gateway."
    upgrades_database = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help="dashboard bind address (%(default)s)"
        )
        parser.add_argument(
            "--port", type=parse_port, default=8000, help="dashboard port (%(default)s)"
        )
        parser.add_argument(
            "--gateway-host", default="127.0.0.1", help="gateway bind address (%(default)s)"
        )
        parser.add_argument(
            "--gateway-port", type=parse_port, default=8001, help="gateway port (%(default)s)"
        )
        parser.add_argument(
            "--only", choices=SERVER_ENTRY_POINTS, help="run only this server, as a replica"
        )
        parser.add_argument(
            "--reload-timeout",
            type=_parse_seconds,
            default=600,
            metavar="SECONDS",
            help="time that a reload (SIGHUP) may take to migrate and start (%(default)s)",
        )

    def handle(self, *, only: str | None, reload_timeout: int, **options: Any) -> None:
        listeners = {}
        if only != "gateway":
            listeners["web"] = Listener.bind_socket(
                options["host"], options["port"], option="--port"
            )
        if only != "web":
            listeners["gateway"] = Listener.bind_socket(
                options["gateway_host"], options["gateway_port"], option="--gateway-port"
            )
        self.print_urls(listeners)
        connection.close()
        default_settings = {}
        if not only:
            default_settings["TOKENDECK_PUBLIC_URL"] = listeners["web"].url
            default_settings["TOKENDECK_GATEWAY_URL"] = listeners["gateway"].url
        apply_default_settings(default_settings)
        supervisor = Supervisor(
            listeners,
            ReloadOptions(timeout_seconds=reload_timeout, default_settings=default_settings),
        )
        supervisor.run_servers()
        if only:
            return
        # The gateway writes its last batch after the web process has stopped.
        if supervisor.has_attempted_reload:  # This process's code may be older than the schema.
            supervisor.run_ingest_process()
        else:
            ingest_pending_batches()

    def print_urls(self, listeners: dict[str, Listener]) -> None:
        self.stdout.write(f"Data:      {settings.DATA_DIR}")
        if gateway := listeners.get("gateway"):
            self.stdout.write(f"Gateway:   {gateway.url}")
        if web := listeners.get("web"):
            self.stdout.write(f"Dashboard: {web.url}")
            try:
                if path := create_first_admin_link():
                    link = (settings.PUBLIC_URL or web.url) + path
                    self.stdout.write(f"\nCreate the first admin within an hour:\n{link}")
            except Error as error:
                self.write_warning(f"The first admin's link could not be recorded: {error}.")
        self.stdout.flush()


def _parse_seconds(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise ArgumentTypeError("must be a positive integer")
    return int(text)
