"""An in-memory copy of the gateway's configuration, so that no request waits for the database."""

import logging
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db import Error, connection
from django.db.models import F, Prefetch
from django.utils import timezone

from dashboard.account.models import Connection
from dashboard.core import clock
from dashboard.nodaro import window
from dashboard.tokens.models import LimitChange, Token
from dashboard.tokens.queries import get_limit_steps
from dashboard.traffic.models import StoredWindow
from dashboard.traffic.records import PREFIX_LENGTH

logger = logging.getLogger(__name__)

RELOAD_INTERVAL_SECONDS = 1
UNCONNECTED_RELOAD_INTERVAL_SECONDS = 0.1  # So that a request right after `connect` is forwarded.
LIMIT_HISTORY_DURATION = timedelta(minutes=10)


class SmoothingConfig(NamedTuple):
    max_queue_seconds: int
    rate_limit: int


class ConfigCache:
    """Reloads itself in a background thread, and keeps its values if the database is down."""

    def __init__(self) -> None:
        self.api_url = ""
        self.window_ends: dict[str, float] = {}
        """The end time of each open window, by credential fingerprint."""
        self._smoothing_configs: dict[str, SmoothingConfig] = {}
        self._limit_steps: dict[str, list[window.LimitStep]] = {}
        self._reload_lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._run_reload_loop, name="config-cache", daemon=True
        )

    def get_smoothing_config(self, credential: str, prefix: str) -> SmoothingConfig | None:
        return self._smoothing_configs.get(credential) or self._smoothing_configs.get(prefix)

    def get_limit_steps(self, credential: str, prefix: str) -> Sequence[window.LimitStep]:
        return self._limit_steps.get(credential) or self._limit_steps.get(prefix, ())

    def start_reloading(self) -> None:
        self._thread.start()

    def stop_reloading(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def reload_config(self) -> None:
        with self._reload_lock:
            tokens = _load_tokens()
            self._smoothing_configs = {
                key: SmoothingConfig(token.max_queue_seconds, token.rate_limit)
                for key, token in tokens.items()
                if token.max_queue_seconds
            }
            self._limit_steps = {key: get_limit_steps(token) for key, token in tokens.items()}
            self.window_ends = _load_window_ends()
            self.api_url = Connection.objects.values_list("api_url", flat=True).first() or ""

    def _run_reload_loop(self) -> None:
        while not self._stop_event.wait(
            RELOAD_INTERVAL_SECONDS if self.api_url else UNCONNECTED_RELOAD_INTERVAL_SECONDS
        ):
            try:
                self.reload_config()
            except Error as error:
                logger.info("Configuration reload failed; keeping the cached values: %s", error)
                connection.close()
        connection.close()


def _load_window_ends() -> dict[str, float]:
    open_windows = StoredWindow.objects.filter(
        token__in=Token.objects.exclude_deleted(),
        opened_at__gt=time.time() - window.WINDOW_SECONDS,
        opened_at__lte=clock.get_future_cutoff().timestamp(),
    )
    return dict(open_windows.order_by("opened_at").values_list("token__credential", "ends_at"))


def _load_tokens() -> dict[str, Any]:
    """Return the tokens by credential fingerprint, or by unique prefix if not yet attributed."""
    changes = LimitChange.objects.filter(at__gt=timezone.now() - LIMIT_HISTORY_DURATION)
    tokens = (
        Token.objects.exclude_deleted()
        .annotate(
            fingerprint=F("credential__fingerprint"),
            max_queue_seconds=F("smoothing__max_queue_seconds"),
        )
        .prefetch_related(Prefetch("limit_changes", changes))
    )
    prefixes = [token.prefix for token in tokens]
    return {
        token.fingerprint or token.prefix[:PREFIX_LENGTH]: token
        for token in tokens
        if token.fingerprint or prefixes.count(token.prefix) == 1
    }
