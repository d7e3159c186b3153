"""The entry point of the supervisor's child processes. `child_process.py` starts them."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import django
from django.urls import get_resolver
from django.utils.module_loading import import_string

from dashboard.core.secret_keys import ensure_keys
from dashboard.gateway.transport.reloadable_server import ServerLifecycle
from dashboard.runtime import environment
from dashboard.runtime.child_process import ACTIVATE_MESSAGE, RETIRE_MESSAGE
from dashboard.runtime.errors import exit_on_error
from dashboard.runtime.signals import STOP_SIGNALS

SERVER_ENTRY_POINTS = {
    "web": "dashboard.runtime.web_process.run_web_process",
    "gateway": "dashboard.gateway.server.serve",
}


def main() -> None:
    name, control_descriptor, *arguments = sys.argv[1:]
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Only the supervisor reloads.
    _exit_on_signal()
    control = socket.socket(fileno=int(control_descriptor))
    lifecycle = ServerLifecycle(
        report_ready=partial(_send_ready_message, control, {}), is_active=False
    )
    threading.Thread(target=_read_control_messages, args=(control, lifecycle), daemon=True).start()
    with exit_on_error():
        if name == "migration":
            _migrate_database(**json.loads(arguments[0]))
            _send_ready_message(control, dict(os.environ))
        elif name == "ingest":
            django.setup()
            import_string("dashboard.traffic.ingest.batches.ingest_pending_batches")()
        else:
            django.setup()
            _import_server(name)(socket.socket(fileno=int(arguments[0])), lifecycle)


def _migrate_database(*, server_names: list[str], default_settings: dict[str, str]) -> None:
    """Read `.env` and migrate, but only with code that can be imported."""
    environment.load_environment()
    environment.apply_default_settings(default_settings)
    ensure_keys()
    django.setup()
    for name in server_names:
        _import_server(name)
    import_string("dashboard.core.schema.open_database")(upgrade=True)


def _import_server(name: str) -> Any:
    if name == "web":
        get_resolver().check()  # Imports the views, which Django defers to the first request.
    return import_string(SERVER_ENTRY_POINTS[name])


def _send_ready_message(control: socket.socket, message: dict[str, str]) -> None:
    with suppress(ConnectionError):  # `_read_control_messages` handles the supervisor's exit.
        control.sendall(json.dumps(message).encode() + b"\n")


def _read_control_messages(control: socket.socket, lifecycle: ServerLifecycle) -> None:
    """Apply the supervisor's messages, and stop when it exits, so that the port is released."""
    with suppress(ConnectionError):
        while message := control.recv(1):
            if message == ACTIVATE_MESSAGE:
                lifecycle.is_active = True
            elif message == RETIRE_MESSAGE:
                lifecycle.retiring.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _exit_on_signal() -> None:
    """Raise `SystemExit` on a stop signal, and ignore later ones so the final flush completes."""

    def handle_signal(*_: object) -> NoReturn:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        sys.exit()

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)


if __name__ == "__main__":
    main()
