"""Loads the shared fixtures in tests/fixtures/, and configures the whole suite."""

import gc
import os
import pkgutil

import pytest
from django.utils import translation
from hypothesis import HealthCheck, settings

from tests import fixtures

pytest_plugins = [
    f"tests.fixtures.{module.name}" for module in pkgutil.iter_modules(fixtures.__path__)
]
pytest.register_assert_rewrite(*pytest_plugins)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Deselect tests whose database is absent, and run slow ones first to keep workers busy."""
    if not os.environ.get("TEST_DATABASE_URL"):
        items[:] = [test for test in items if not test.get_closest_marker("postgresql_only")]
    items.sort(key=lambda test: not {"install", "empty_install"} & set(test.fixturenames))


def pytest_collection_finish():
    """Exclude the objects loaded so far from garbage collection, as they are never freed."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as failed in CI."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _reset_language():
    """The test client leaves the language of its last request active."""
    yield
    translation.deactivate()
