"""Input and output types of the client issue detectors. Times are epoch seconds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

BACKOFF_SECONDS = (5, 10, 20)
"""The backoff delays that Nodaro recommends after a 429."""
JITTER_SECONDS = 0.5
"""The tolerance for timer and network jitter."""
MAX_SEQUENTIAL_DELAY_SECONDS = 0.02
"""The longest delay of a client that sends each request as soon as it has a response."""


class RequestSample(NamedTuple):
    """A completed request, timed from the client's side, including gateway queue time."""

    started_at: float
    finished_at: float
    status: int
    path: str = ""
    """Identifies the run, job or trigger. The log holds no query string and no body."""
    retry_after: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.status < 400

    @property
    def required_delay(self) -> int:
        return self.retry_after or BACKOFF_SECONDS[0]


type RequestSamples = Sequence[RequestSample]


@dataclass(frozen=True, kw_only=True)
class FindingEvidence:
    samples: RequestSamples
    """The requests that exhibit the issue."""
    interval_seconds: float | None = None
    """The median delay before a retry, or the median interval between polls."""
    retry_after: int | None = None
    """The median Retry-After value."""
    job_count: int | None = None
    """The peak number of concurrently polled jobs."""


def group_by_path(samples: Iterable[RequestSample]) -> list[list[RequestSample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.path].append(sample)
    return list(groups.values())


def compute_delays(samples: RequestSamples) -> list[float]:
    """Return the seconds from each response to the next request."""
    return [later.started_at - earlier.finished_at for earlier, later in pairwise(samples)]
