"""The listening sockets of the web and gateway servers."""

import os
import socket
from argparse import ArgumentTypeError
from dataclasses import dataclass
from typing import Self

from dashboard.runtime.errors import ListenError

BACKLOG = 2048
LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def parse_port(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 65_535:
        raise ArgumentTypeError("must be an integer from 0 to 65535")
    return int(text)


@dataclass(frozen=True)
class Listener:
    socket: socket.socket

    @classmethod
    def bind_socket(cls, host: str, port: int, *, option: str) -> Self:
        """Bind and listen, or raise `ListenError` naming `option`, which sets the port."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        is_dual_stack = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        try:
            return cls(
                socket.create_server(
                    (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=is_dual_stack
                )
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
            raise ListenError(host=host, port=port, option=option, cause=cause) from None

    @property
    def url(self) -> str:
        host, port, *_ = self.socket.getsockname()
        host = LOOPBACK_BY_WILDCARD_ADDRESS.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
