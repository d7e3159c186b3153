"""Percentiles from latency histograms, compared with exact values."""

import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.traffic.latency import (
    BUCKET_BOUNDS_MS,
    BUCKET_FIELDS,
    LatencyHistogram,
    get_bucket_field,
)

latency_lists = st.lists(
    st.floats(1, 200_000) | st.floats(1, 2000) | st.sampled_from(BUCKET_BOUNDS_MS), min_size=1
)


def build_histogram(latencies):
    counts = Counter(map(get_bucket_field, latencies))
    return LatencyHistogram(tuple(counts[name] for name in BUCKET_FIELDS))


@settings(derandomize=True, deadline=None)
@given(latency_lists, latency_lists)
def test_merged_histogram_percentiles_are_within_15_percent(first, second):
    histogram = build_histogram(first) + build_histogram(second)
    latencies = sorted(first + second)
    for percent, estimate in ((50, histogram.p50_ms), (95, histogram.p95_ms)):
        exact = latencies[math.ceil(len(latencies) * percent / 100) - 1]
        assert estimate == pytest.approx(exact, rel=0.15)


def test_histogram_without_samples_has_no_percentiles():
    assert (LatencyHistogram().p50_ms, LatencyHistogram().p95_ms) == (None, None)


def test_histogram_with_out_of_range_latencies_uses_outer_buckets():
    histogram = build_histogram([0, -1, 10**9])
    assert histogram.p50_ms < 1
    assert histogram.p95_ms > BUCKET_BOUNDS_MS[-1]
