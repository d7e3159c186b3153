"""Latency histograms. Their buckets are fixed, so two histograms merge by addition."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from operator import add

BUCKET_COUNT = 48
BUCKET_RATIO = 1.3
"""A bucket's geometric midpoint is within 15% of every value in the bucket."""
BUCKET_BOUNDS_MS = tuple(BUCKET_RATIO**index for index in range(BUCKET_COUNT - 1))
"""Exclusive upper bounds, from 1 ms to 174 s. Stored counts depend on them, so they are fixed."""
BUCKET_FIELDS = tuple(f"latency_{index}" for index in range(BUCKET_COUNT))


def get_bucket_field(latency_ms: float) -> str:
    return BUCKET_FIELDS[bisect_right(BUCKET_BOUNDS_MS, latency_ms)]


@dataclass(frozen=True, slots=True)
class LatencyHistogram:
    counts: tuple[int, ...] = (0,) * BUCKET_COUNT

    def __add__(self, other: LatencyHistogram) -> LatencyHistogram:
        return LatencyHistogram(tuple(map(add, self.counts, other.counts, strict=True)))

    @property
    def sample_count(self) -> int:
        return sum(self.counts)

    @property
    def p50_ms(self) -> float | None:
        return self.estimate_percentile(50)

    @property
    def p95_ms(self) -> float | None:
        return self.estimate_percentile(95)

    def estimate_percentile(self, percent: int) -> float | None:
        """Return the nearest-rank percentile in milliseconds, or None without samples."""
        if not self.sample_count:
            return None
        rank = math.ceil(self.sample_count * percent / 100)
        index = bisect_left(list(accumulate(self.counts)), rank)
        return math.pow(BUCKET_RATIO, index - 0.5)
