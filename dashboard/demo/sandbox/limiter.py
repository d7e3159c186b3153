"""Nodaro's limiter: a window opens at the first counted request and lasts a fixed time."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class SandboxWindow:
    ends_at: float
    count: int = 0


class SandboxLimiter:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.windows: dict[str, SandboxWindow] = {}

    def try_acquire(self, key: str, limit: int, seconds: float = 60) -> bool:
        """Count a request, or return False. A rejection neither counts nor extends the window."""
        window = self.windows[key] = self.find_open_window(key) or SandboxWindow(
            self.clock() + seconds
        )
        if window.count >= limit:
            return False
        window.count += 1
        return True

    def get_used_count(self, key: str) -> int:
        window = self.find_open_window(key)
        return window.count if window else 0

    def get_reset_seconds(self, key: str) -> float:
        window = self.find_open_window(key)
        return window.ends_at - self.clock() if window else 0

    def find_open_window(self, key: str) -> SandboxWindow | None:
        window = self.windows.get(key)
        return window if window and self.clock() < window.ends_at else None
