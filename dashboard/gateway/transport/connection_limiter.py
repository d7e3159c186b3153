"""Limits the number of client connections, by evicting those that wait for their client."""

import resource
from collections import OrderedDict
from contextlib import suppress
from operator import attrgetter
from typing import Protocol

# For the database, the log and outbound calls.
RESERVED_DESCRIPTORS = 128
# The client's socket, and an upstream socket or a static file.
DESCRIPTORS_PER_CONNECTION = 2


class EvictableConnection(Protocol):
    stalled_seconds: float

    @property
    def is_waiting_for_client(self) -> bool: ...
    def evict(self) -> None: ...


class ConnectionLimiter:
    """Keeps connections in eviction order. It does no work per request."""

    def __init__(self, max_connections: int) -> None:
        self.max_connections = max_connections
        self.eviction_count = 0
        self._connections: OrderedDict[EvictableConnection, None] = OrderedDict()

    def add_connection(self, connection: EvictableConnection) -> None:
        """Add `connection`. At the limit evict another, or this one if all others are in use."""
        if len(self._connections) < self.max_connections or self._evict_connection():
            self._connections[connection] = None
        else:
            self.eviction_count += 1
            connection.evict()

    def remove_connection(self, connection: EvictableConnection) -> None:
        self._connections.pop(connection, None)

    def sort_connections(self) -> None:
        """Put the longest stalled first, so that an old but active connection is evicted last."""
        self._connections = OrderedDict.fromkeys(
            sorted(self._connections, key=attrgetter("stalled_seconds"), reverse=True)
        )

    def _evict_connection(self) -> bool:
        for _ in range(len(self._connections)):
            connection, _value = self._connections.popitem(last=False)
            if connection.is_waiting_for_client:
                self.eviction_count += 1
                connection.evict()
                return True
            self._connections[connection] = None
        return False


def raise_open_file_limit() -> None:
    """Raise the soft limit, usually 1,024, to the hard limit."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS can report a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def fit_to_open_file_limit(max_connections: int) -> int:
    """Return `max_connections`, or fewer if the process has too few file descriptors."""
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit == resource.RLIM_INFINITY:
        return max_connections
    descriptor_count = max(soft_limit - RESERVED_DESCRIPTORS, soft_limit // 4)
    return min(max_connections, descriptor_count // DESCRIPTORS_PER_CONNECTION)
