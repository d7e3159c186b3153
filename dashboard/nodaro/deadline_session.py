"""A requests session with a total time limit. requests itself limits only each read."""

import socket
import threading
from contextlib import suppress
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter


class DeadlineSession(requests.Session):
    """A context manager that shuts its sockets down `timeout_seconds` after it is entered.

    This interrupts a read in any phase: proxy tunnel, TLS handshake, headers, body or trailers.
    """

    def __init__(self, timeout_seconds: float) -> None:
        super().__init__()
        self.is_expired = False
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(timeout_seconds, self._expire)
        self._timer.daemon = True
        for prefix in list(self.adapters):
            self.mount(prefix, _SocketTrackingAdapter(self))

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        for tracked_socket in self._sockets:
            tracked_socket.close()
        self.close()

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Report no redirect: requests reads its whole body even with `allow_redirects=False`."""

    def track_socket(self, connected_socket: socket.socket) -> None:
        self._sockets.append(connected_socket.dup())  # TLS detaches the original.
        if self.is_expired:
            self._expire()

    def _expire(self) -> None:
        self.is_expired = True
        for tracked_socket in self._sockets:
            with suppress(OSError):
                tracked_socket.shutdown(socket.SHUT_RDWR)


class _SocketTrackingAdapter(HTTPAdapter):
    def __init__(self, session: DeadlineSession) -> None:
        super().__init__()
        self._track_socket = session.track_socket

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        base_class, track_socket = type(pool).ConnectionCls, self._track_socket

        def open_socket(connection: object) -> socket.socket:
            connected_socket: socket.socket = base_class._new_conn(connection)
            track_socket(connected_socket)
            return connected_socket

        pool.ConnectionCls = type(base_class.__name__, (base_class,), {"_new_conn": open_socket})
        return pool
