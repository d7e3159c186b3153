"""The `tokendeck` entry point: environment setup and dispatch to Django's commands."""

import gc
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import django
from django.core.management import (
    execute_from_command_line,
    find_commands,
    get_commands,
    load_command_class,
)

from dashboard.cli.errors import UnknownCommandError
from dashboard.core.secret_keys import ensure_keys
from dashboard.runtime.environment import load_environment
from dashboard.runtime.errors import exit_on_error
from dashboard.runtime.signals import defer_sighup

COMMANDS = find_commands(str(Path(__file__).parent / "management"))


def main() -> None:
    os.umask(0o077)
    arguments = sys.argv[1:]
    with exit_on_error():
        if arguments[:1] == ["demo"]:
            with _use_demo_environment():
                _dispatch_command(arguments)
        else:
            if arguments[:1] == ["serve"]:
                defer_sighup()
            load_environment()
            _dispatch_command(arguments)


def _dispatch_command(arguments: list[str]) -> None:
    match arguments:
        case ["--version"]:
            print(version("tokendeck"))
        case [] | ["help" | "--help" | "-h"]:
            _print_commands()
        case [name, *_]:
            ensure_keys()
            _load_django()
            if name != "help" and name not in get_commands():
                raise UnknownCommandError(name=name, commands=COMMANDS)
            execute_from_command_line(["tokendeck", *arguments])


def _load_django() -> None:
    django.setup()
    gc.freeze()  # Loaded objects are never freed, so scanning them only slows the exit.


def _print_commands() -> None:
    django.setup()
    print("usage: tokendeck COMMAND [--help]\n")
    for name in COMMANDS:
        print(f"  {name:<14} {load_command_class('dashboard.cli', name).help}")


@contextmanager
def _use_demo_environment() -> Iterator[None]:
    """Unset Tokendeck's settings and use a temporary directory, isolating the demo."""
    for name in list(os.environ):
        if name.startswith(("TOKENDECK_", "DATABASE_URL")):
            del os.environ[name]
    # Raise `KeyboardInterrupt` on these signals too, so that the directory is removed.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="tokendeck-demo-") as data_directory:
        os.environ["TOKENDECK_DATA_DIR"] = data_directory
        os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.demo.settings"
        yield
