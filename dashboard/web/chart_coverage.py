"""Gateway coverage of a chart's buckets, so that unobserved buckets are not drawn as 0."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby

from dashboard.core.periods import from_epoch
from dashboard.traffic.queries.gateway_status import CoverageGap, list_observed_periods


class ChartCoverage:
    def __init__(self, starts: range, *, since: datetime, request_counts: Counter[int]) -> None:
        """Mark buckets with gateway uptime or requests as observed. `starts` is epoch seconds."""
        self.starts = starts
        self.observed = set(+request_counts)
        for period in list_observed_periods(since=since):
            first_index, last_index = (
                int((at.timestamp() - starts.start) // starts.step) for at in period
            )
            self.observed.update(starts[max(first_index, 0) : max(last_index + 1, 0)])

    def get_bar_values(self, counts: Counter[int]) -> list[int | None]:
        return [counts[start] or (0 if start in self.observed else None) for start in self.starts]

    def iter_unobserved_periods(
        self, gaps: Iterable[CoverageGap], *, until: datetime
    ) -> Iterator[tuple[datetime, datetime]]:
        """Yield each run of unobserved buckets, then `gaps`, which may be shorter than a bucket."""
        for is_observed, bucket_starts in groupby(self.starts, key=self.observed.__contains__):
            if not is_observed:
                unobserved_starts = list(bucket_starts)
                yield (
                    from_epoch(unobserved_starts[0]),
                    from_epoch(unobserved_starts[-1] + self.starts.step),
                )
        yield from ((gap.start, gap.end or until) for gap in gaps if gap.start < until)
