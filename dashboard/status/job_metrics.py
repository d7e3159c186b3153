"""Metrics of the background jobs and of ingestion."""

from collections.abc import Iterator

from django.utils import timezone
from prometheus_client.core import Metric

from dashboard.core.models import JobStatus
from dashboard.status.metric_builders import build_gauge, build_unlabelled_gauge
from dashboard.traffic.models import RecordBatch


def collect_job_metrics() -> Iterator[Metric]:
    oldest = RecordBatch.objects.order_by("pk").values_list("since", flat=True).first()
    yield build_unlabelled_gauge(
        "ingestion_lag_seconds",
        "Age of the oldest batch of records that awaits ingestion.",
        max((timezone.now() - oldest).total_seconds(), 0) if oldest else 0,
    )
    # Prometheus reserves the label `job`.
    successes = JobStatus.objects.order_by("name").values_list("name", "last_success_at")
    yield build_gauge(
        "job_last_success_timestamp_seconds",
        "Time at which a background job last completed.",
        [({"name": name}, at) for name, at in successes],
    )
