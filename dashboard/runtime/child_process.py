"""The supervisor's handle on a process that runs `worker.py` from the code on disk.

The supervisor keeps its own code across reloads, so the arguments and control messages here are
an interface between versions: add to them, but never change one.
"""

import json
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

WORKER_MODULE = "dashboard.runtime.worker"
ACTIVATE_MESSAGE = b"A"
RETIRE_MESSAGE = b"R"
STOP_TIMEOUT_SECONDS = 55  # Covers the drain and the final flush.


class ChildProcess:
    """A worker, and the control socket on which it sends one JSON line when it is ready."""

    def __init__(
        self,
        name: str,
        environment: Mapping[str, str],
        *,
        arguments: Sequence[str] = (),
        listener: socket.socket | None = None,
    ) -> None:
        self.name = name
        self._kill_at = math.inf
        self._received = b""
        self._control, child_control = socket.socketpair()
        self._control.setblocking(False)
        with child_control:
            descriptors = [each.fileno() for each in (child_control, listener) if each]
            command = [sys.executable, "-P", "-m", WORKER_MODULE, name]
            self._process = subprocess.Popen(
                [*command, *map(str, descriptors), *arguments],
                env={**environment, "PYTHONPATH": _build_import_path(environment)},
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                process_group=0,  # Only the supervisor receives Ctrl-C; it then sends one SIGTERM.
            )

    def read_ready_message(self) -> dict[str, str] | None:
        """Return the worker's message, or None if it is not ready. Never blocks."""
        with suppress(OSError):
            while chunk := self._control.recv(65_536):
                self._received += chunk
        return json.loads(self._received) if self._received.endswith(b"\n") else None

    def poll_exit_code(self) -> int | None:
        """Return the exit code, or None while running. Kill a process that is past its deadline."""
        if time.monotonic() >= self._kill_at:
            self._process.kill()
        if self._process.poll() is not None:
            self.read_ready_message()
            self._control.close()
        return self._process.returncode

    def activate(self) -> None:
        self._send_message(ACTIVATE_MESSAGE)

    def retire(self, *, timeout_seconds: float) -> None:
        """Make the server finish its connections within `timeout_seconds`, and then stop."""
        self._send_message(RETIRE_MESSAGE)
        self._kill_at = time.monotonic() + timeout_seconds + STOP_TIMEOUT_SECONDS

    def stop(self) -> None:
        self._process.terminate()
        self._kill_at = min(self._kill_at, time.monotonic() + STOP_TIMEOUT_SECONDS)

    def _send_message(self, message: bytes) -> None:
        with suppress(OSError):  # `poll_exit_code` reports a worker that has exited.
            self._control.send(message)


def _build_import_path(environment: Mapping[str, str]) -> str:
    """Return PYTHONPATH with the script's directory first: a checkout has the package there."""
    entries = [sys.path[0], *environment.get("PYTHONPATH", "").split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(filter(None, entries)))
