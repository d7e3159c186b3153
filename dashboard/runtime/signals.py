"""Translation of the supervisor's signals into stop and reload requests."""

import math
import os
import signal
import time

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A shell can forward SIGHUP just before or just after its terminal closes.
TERMINAL_HANGUP_SECONDS = 2


class SignalMonitor:
    """Treats SIGHUP as a reload request, unless it coincides with the terminal closing.

    Then it is a stop request, or the server would keep its ports with no visible output. Under
    `nohup`, a closed terminal never stops the server.
    """

    def __init__(self, *, can_reload: bool) -> None:
        self.is_reload_requested = False
        self._has_stop_signal = False
        self._sighup_at, self._terminal_seen_at = math.inf, -math.inf
        self._is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, self._handle_stop_signal)
        signal.signal(
            signal.SIGHUP, self._handle_sighup if can_reload else self._handle_stop_signal
        )
        self._has_terminal = True
        self._check_terminal()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def should_stop(self) -> bool:
        """Return whether to stop. Call it frequently, as it also polls the terminal."""
        self._check_terminal()
        is_hangup = abs(self._sighup_at - self._terminal_seen_at) < TERMINAL_HANGUP_SECONDS
        return self._has_stop_signal or (is_hangup and not (self._has_terminal or self._is_nohup))

    def _handle_stop_signal(self, *_: object) -> None:
        self._has_stop_signal = True

    def _handle_sighup(self, *_: object) -> None:
        self._sighup_at, self.is_reload_requested = time.monotonic(), True

    def _check_terminal(self) -> None:
        if not self._has_terminal:
            return
        try:
            os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
        except OSError:
            self._has_terminal = False
        else:
            self._terminal_seen_at = time.monotonic()


def defer_sighup() -> None:
    """Block SIGHUP until a `SignalMonitor` exists, as it would kill `serve` during startup."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
