import pytest


@pytest.fixture(autouse=True)
def clock(frozen_clock):
    return frozen_clock


@pytest.fixture
def checkout(create_local_token):
    return create_local_token("checkout")
