"""The result by which a background job tells the scheduler that it did not succeed."""

from enum import Enum, auto


class JobResult(Enum):
    INCOMPLETE = auto()  # The job was skipped, or handled its own failure.
