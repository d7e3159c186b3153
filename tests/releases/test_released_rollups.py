"""Rollups from releases that did not store outcomes."""

import json
import shutil
from pathlib import Path

SUM_OUTCOMES_SCRIPT = """
import json
from dashboard.traffic.models import UsageRollup
from dashboard.traffic.queries import outcomes

since = UsageRollup.objects.earliest("start").start
token_ids = set(UsageRollup.objects.values_list("token_id", flat=True))
print(json.dumps([
    sum(query(token_ids, since=since).values(), outcomes.OutcomeTotals()).outcomes._asdict()
    for query in (outcomes.get_token_outcomes, outcomes.get_route_outcomes)
]))
"""


def test_released_rollups_read_as_unclassified(empty_install):
    install = empty_install
    shutil.unpack_archive(Path(__file__).parent / "0.2.0.zip", install.data_directory)
    [(request_count,)] = install.execute_sql(
        "SELECT sum(requests) FROM traffic_usage WHERE step = 3600"
    )
    install.start_server("--only", "gateway").stop()  # Migrates, and ingests nothing.

    results = json.loads(install.run_command("shell", "--no-imports", "-c", SUM_OUTCOMES_SCRIPT))

    nonzero = [{name: count for name, count in counts.items() if count} for counts in results]
    assert nonzero == [{"unclassified": request_count}] * 2
