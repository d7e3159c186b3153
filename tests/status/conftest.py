import json

import pytest
from django.core.management import load_command_class

from dashboard.status.overview import read_overview
from dashboard.status.verdict import compute_verdict


@pytest.fixture
def get_verdict(traffic):
    def flush_and_compute_verdict():
        traffic.flush_and_ingest()
        return compute_verdict(read_overview())

    return flush_and_compute_verdict


@pytest.fixture
def get_status_json(database):
    command = load_command_class("dashboard.cli", "status")
    return lambda: json.loads(command.handle(as_json=True))
