"""`tokendeck` with the clock frozen at the end of the sample week, so that the data never ages."""

from datetime import UTC, datetime

import time_machine

from dashboard.cli.main import main

NOW = datetime(2026, 6, 1, 12, 30, 30, tzinfo=UTC)

if __name__ == "__main__":
    with time_machine.travel(NOW, tick=False):
        main()
