"""The uvicorn server of both ports, which applies the timeouts and the connection limit."""

import logging
from functools import partial
from typing import Any

import uvicorn

from dashboard.gateway.asgi import Application
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.client_connection import ClientConnection
from dashboard.gateway.transport.connection_limiter import (
    ConnectionLimiter,
    fit_to_open_file_limit,
    raise_open_file_limit,
)
from dashboard.gateway.transport.reloadable_server import ReloadableServer, ServerLifecycle

logger = logging.getLogger(__name__)

TICK_INTERVAL_SECONDS = 0.1  # Fixed by uvicorn.
TICKS_PER_TIMEOUT_CHECK = 5
TICKS_PER_EVICTION_WARNING = 100


class LimitedServer(ReloadableServer):
    def __init__(
        self,
        app: Application,
        timeouts: GatewayTimeouts,
        lifecycle: ServerLifecycle | None,
        *,
        connection_class: type[ClientConnection],
        max_connections: int,
        date_header: bool,
    ) -> None:
        raise_open_file_limit()
        self._timeouts = timeouts
        self._limiter = ConnectionLimiter(fit_to_open_file_limit(max_connections))
        create_connection: Any = partial(connection_class, self._limiter)
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                http=create_connection,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # It would print paths and queries, which contain secrets.
                server_header=False,
                date_header=date_header,
                proxy_headers=False,
                timeout_graceful_shutdown=timeouts.drain_seconds,
            ),
            lifecycle,
        )

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_PER_TIMEOUT_CHECK == 0:
            elapsed_seconds = TICK_INTERVAL_SECONDS * TICKS_PER_TIMEOUT_CHECK
            for connection in list(self.server_state.connections):
                assert isinstance(connection, ClientConnection)
                connection.check_timeout(elapsed_seconds, self._timeouts)
            if len(self.server_state.connections) > self._limiter.max_connections // 2:
                self._limiter.sort_connections()
        if counter % TICKS_PER_EVICTION_WARNING == 0 and self._limiter.eviction_count:
            logger.warning(
                "Closed %d connections at the limit of %d connections.",
                self._limiter.eviction_count,
                self._limiter.max_connections,
            )
            self._limiter.eviction_count = 0
        return await super().on_tick(counter)
