"""The uvicorn server that accepts the gateway's client connections."""

import asyncio
import socket
from typing import Protocol

from dashboard.gateway.asgi import Application
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.client_connection import ClientConnection
from dashboard.gateway.transport.limited_server import LimitedServer
from dashboard.gateway.transport.reloadable_server import ServerLifecycle

MAX_CONNECTIONS = 20_000


class ServerHooks(Protocol):
    """Lifecycle callbacks, in the order in which the server calls them."""

    def on_startup(self) -> None: ...
    def on_tick(self) -> None: ...
    def on_drain(self) -> None: ...
    async def on_shutdown(self) -> None: ...


class GatewayServer(LimitedServer):
    def __init__(
        self,
        app: Application,
        hooks: ServerHooks,
        timeouts: GatewayTimeouts,
        lifecycle: ServerLifecycle,
    ) -> None:
        self._hooks = hooks
        super().__init__(
            app,
            timeouts,
            lifecycle,
            connection_class=ClientConnection,
            max_connections=MAX_CONNECTIONS,
            date_header=False,
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._hooks.on_startup()
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        self._hooks.on_tick()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._hooks.on_drain()
        await super().shutdown(sockets)
        # A request that exceeds the drain timeout must still be recorded and get an error response.
        for task in self.server_state.tasks:
            task.cancel()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=1)
        await self._hooks.on_shutdown()
