"""Builders of Prometheus gauges that omit unknown values."""

from collections.abc import Iterable
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily, Metric

from dashboard.status.budgets import TokenBudgetStatus

type MetricValue = float | datetime | None
type MetricSample = tuple[dict[str, str], MetricValue]


def get_token_labels(budget: TokenBudgetStatus) -> dict[str, str]:
    return {"token_id": budget.token.nodaro_id, "token": budget.token.name}


def build_unlabelled_gauge(name: str, help_text: str, value: MetricValue) -> Metric:
    return build_gauge(name, help_text, [({}, value)])


def build_gauge(name: str, help_text: str, samples: Iterable[MetricSample]) -> Metric:
    family = GaugeMetricFamily(f"tokendeck_{name}", help_text)
    for labels, value in samples:
        if value is not None:
            number = value.timestamp() if isinstance(value, datetime) else float(value)
            family.add_sample(family.name, labels, number)
    return family
