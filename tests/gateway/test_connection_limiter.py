from dataclasses import dataclass

from dashboard.gateway.transport.connection_limiter import ConnectionLimiter


@dataclass(eq=False)
class FakeConnection:
    is_waiting_for_client: bool = True
    stalled_seconds: float = 0
    is_evicted: bool = False

    def evict(self):
        self.is_evicted = True


def add_one_over_limit(*connections):
    """Fill a limiter with `connections`, add another, and return which of all were evicted."""
    limiter = ConnectionLimiter(len(connections))
    for connection in connections:
        limiter.add_connection(connection)
    limiter.sort_connections()
    limiter.add_connection(newest := FakeConnection())
    return [connection.is_evicted for connection in (*connections, newest)]


def test_limiter_evicts_oldest_connection_that_waits_for_client():
    evicted = add_one_over_limit(FakeConnection(False), FakeConnection(), FakeConnection())
    assert evicted == [False, True, False, False]


def test_limiter_evicts_stalled_connection_before_older_active_one():
    evicted = add_one_over_limit(FakeConnection(), FakeConnection(stalled_seconds=5))
    assert evicted == [False, True, False]


def test_limiter_closes_new_connection_if_all_are_in_use():
    assert add_one_over_limit(FakeConnection(False), FakeConnection(False)) == [False, False, True]
