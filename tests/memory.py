"""Measures the memory of another process."""

import re
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def limit_memory_growth(pid, max_mebibytes):
    """Fail if the peak RSS of process `pid` grows by more than `max_mebibytes` in the block."""

    def read_peak_mebibytes():
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024

    initial_mebibytes = read_peak_mebibytes()
    yield
    assert read_peak_mebibytes() - initial_mebibytes < max_mebibytes
