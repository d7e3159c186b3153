"""A uvicorn server that hands its listening socket over to another process. Both ports use it."""

import asyncio
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event

import uvicorn

ACTIVATION_POLL_SECONDS = 0.01
# A request can arrive on a connection that was idle for 75 s, be queued for 120 s, and then take
# 630 s upstream.
RETIRE_TIMEOUT_SECONDS = 825


@dataclass(kw_only=True)
class ServerLifecycle:
    """The state that a server shares with its supervisor. The defaults suit a server with none."""

    report_ready: Callable[[], None] = lambda: None
    is_active: bool = True
    """Whether the server may accept connections."""
    retiring: Event = field(default_factory=Event)
    """Set once another process accepts the new connections."""
    retire_timeout_seconds: float = RETIRE_TIMEOUT_SECONDS


class ReloadableServer(uvicorn.Server):
    """Accepts connections once activated. Once retired, exits when its last connection closes.

    An idle connection stays open until its usual timeout, since closing it could race with a
    request. Its next response has `Connection: close`.
    """

    def __init__(self, config: uvicorn.Config, lifecycle: ServerLifecycle | None = None) -> None:
        super().__init__(config)
        self.lifecycle = lifecycle or ServerLifecycle()
        self._retire_deadline: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.lifecycle.report_ready()
        while not (self.lifecycle.is_active or self.should_exit):
            await asyncio.sleep(ACTIVATION_POLL_SECONDS)
        # uvicorn calls `shutdown` only after a startup, so a cancelled server starts on no socket.
        await super().startup(sockets if self.lifecycle.is_active else [])

    async def on_tick(self, counter: int) -> bool:
        if self._retire_deadline is not None:
            is_drained = not (self.server_state.connections or self.server_state.tasks)
            if is_drained or time.monotonic() >= self._retire_deadline:
                return True
        elif self.lifecycle.retiring.is_set():
            self._start_draining()
        return await super().on_tick(counter)

    def _start_draining(self) -> None:
        self._retire_deadline = time.monotonic() + self.lifecycle.retire_timeout_seconds
        for server in self.servers:
            server.close()
        self.server_state.lame_duck = True  # Covers connections that are still being accepted.
        for connection in list(self.server_state.connections):
            connection.retire(within=0)
