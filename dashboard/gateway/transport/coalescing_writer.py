"""Sends a response's headers and first body chunk in one system call."""

import asyncio


class CoalescingWriter:
    """Replaces the transport to which uvicorn writes a response."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.close = transport.close
        self.is_closing = transport.is_closing
        self._write = transport.write
        self._is_deferring = False
        self._deferred_data = b""

    def defer_next_write(self) -> None:
        """Buffer the next write until the one after it, which must follow immediately."""
        self._is_deferring = True

    def write(self, data: bytes) -> None:
        if self._is_deferring:
            self._is_deferring, self._deferred_data = False, data
        else:
            data, self._deferred_data = self._deferred_data + data, b""
            self._write(data)
