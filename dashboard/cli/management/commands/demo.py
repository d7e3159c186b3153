"""`tokendeck demo`. `main` has already replaced the real settings and data directory."""

import os
import sys
import threading
import webbrowser
from argparse import ArgumentParser
from typing import Any

from django.db import connection

from dashboard.cli.base import TokendeckCommand
from dashboard.demo.runner import run_demo
from dashboard.demo.users import build_sign_in_path, create_demo_user
from dashboard.runtime.listeners import Listener, parse_port
from dashboard.runtime.supervisor import Supervisor
from dashboard.users.models import Role


class Command(TokendeckCommand):
    help = "Try Tokendeck on a sample account with live traffic."

    def add_arguments(self, parser: ArgumentParser) -> None:
        # Not the ports of `serve`: the demo could otherwise receive real clients' requests.
        parser.add_argument("--port", type=parse_port, default=8100, help="default: %(default)s")
        parser.add_argument(
            "--gateway-port", type=parse_port, default=8101, help="default: %(default)s"
        )

    def handle(self, *, port: int, gateway_port: int, **options: Any) -> None:
        web = Listener.bind_socket("127.0.0.1", port, option="--port")
        gateway = Listener.bind_socket("127.0.0.1", gateway_port, option="--gateway-port")
        os.environ.update(TOKENDECK_PUBLIC_URL=web.url, TOKENDECK_GATEWAY_URL=gateway.url)
        self.print_line("Generating a week of sample data…")
        admin, support = create_demo_user(Role.ADMIN), create_demo_user(Role.SUPPORT)
        with run_demo(admin=admin, gateway_url=gateway.url):
            sign_in_url = web.url + build_sign_in_path(admin)
            self.print_line(
                f"\nDashboard:  {sign_in_url}\n"
                f"As support: {web.url}{build_sign_in_path(support)}\n"
                f"Gateway:    {gateway.url}\n\n"
                "The checkout token is rate limited: raise its limit and watch the 429s stop.\n"
                "Nothing here reaches Nodaro. Ctrl-C ends the demo and deletes its data."
            )
            if _has_display():
                threading.Thread(target=webbrowser.open, args=[sign_in_url], daemon=True).start()
            connection.close()
            Supervisor({"web": web, "gateway": gateway}).run_servers()

    def print_line(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _has_display() -> bool:
    """Return whether a GUI is available. A text browser would occupy the terminal."""
    has_desktop = sys.platform == "darwin" or bool(
        {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    )
    return has_desktop and sys.stdout.isatty()
