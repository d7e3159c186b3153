"""Helpers for tests that reload a running `serve`."""

import re
import signal

from tests.waiting import wait_until


def list_reload_results(server):
    return re.findall(r"Reload (?:complete|failed).*", server.output)


def reload_server(server):
    """Send SIGHUP, and return the log message with the reload's result."""
    index = len(list_reload_results(server))
    server.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: list_reload_results(server)[index:], timeout_seconds=120)[0]
