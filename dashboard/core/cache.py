"""The cache backend, which holds the sign-in throttles."""

from collections.abc import Callable
from typing import Any

from django.core.cache.backends.db import DatabaseCache
from django.db import InternalError, OperationalError, connection, transaction


class StrictDatabaseCache(DatabaseCache):
    """Raises a failed write. Django returns False, which allauth reports as too many attempts."""

    def _base_set(self, *args: Any, **kwargs: Any) -> bool:
        failures: list[Exception] = []

        def capture_failure(execute: Callable[..., Any], *execute_args: Any) -> Any:
            try:
                return execute(*execute_args)
            except (OperationalError, InternalError) as error:
                failures.append(error)
                raise

        # The outer transaction moves BEGIN and COMMIT outside Django's exception handler.
        with transaction.atomic(), connection.execute_wrapper(capture_failure):
            is_stored: bool = super()._base_set(*args, **kwargs)  # type: ignore[misc]
            if failures:
                raise failures[0]
        return is_stored
