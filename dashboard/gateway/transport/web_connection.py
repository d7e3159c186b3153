"""A client connection of the web port, where a worker thread produces the response."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from dashboard.gateway.asgi import Headers
from dashboard.gateway.errors import GatewayFailure
from dashboard.gateway.transport.client_connection import ClientConnection

# Exceeds every static file, so that only a signed-in user can make a worker wait.
WRITE_BUFFER_BYTES = 512 * 1024
# A full buffer accepts more data, and the write timeout restarts, once this much has been sent.
WRITE_RESUME_BYTES = 64 * 1024


class WebConnection(ClientConnection):
    target_prefixes = (b"/", b"http://", b"https://")  # A proxy may send an absolute URL.
    _active_cycle: RequestResponseCycle | None = None
    """Differs from `cycle`, the last request that was parsed, if requests are pipelined."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._set_write_buffer_limits(transport)
        super().connection_made(transport)

    @property
    def is_write_paused(self) -> bool:
        return self.flow.write_paused

    async def flush_write_buffer(self) -> None:
        """Wait until earlier responses have been sent, or the connection is closed."""
        if not self.close_reason and self.transport.get_write_buffer_size():
            self.transport.set_write_buffer_limits(high=0)
            await self.flow.drain()
            if not self.close_reason:
                self._set_write_buffer_limits(self.transport)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._active_cycle = cycle
        super()._start_asgi_task(cycle, app)

    def _mark_closed(self, failure: GatewayFailure) -> None:
        super()._mark_closed(failure)
        if cycle := self._active_cycle:
            cycle.disconnected, self._active_cycle = True, None
            cycle.message_event.set()

    def _format_failure(self, failure: GatewayFailure) -> tuple[Headers, bytes]:
        body = f"{failure.message}\n".encode()
        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
        ]
        return headers, body

    @staticmethod
    def _set_write_buffer_limits(transport: asyncio.Transport) -> None:
        transport.set_write_buffer_limits(
            high=WRITE_BUFFER_BYTES, low=WRITE_BUFFER_BYTES - WRITE_RESUME_BYTES
        )
