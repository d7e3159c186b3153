import time
from datetime import timedelta
from statistics import median

import time_machine
from django.db.models import Count, Sum
from django.utils import timezone

from dashboard.audit.actors import Actor
from dashboard.core.periods import HOUR
from dashboard.demo import sample_account
from dashboard.demo.clients import build_schedule
from dashboard.demo.sample_history import generate_sample_history
from dashboard.incidents.models import Incident
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.tokens.models import LimitChange, Token
from dashboard.traffic.ingest.run_sync import backfill_runs
from dashboard.traffic.models import RequestLog, StoredWindow, UsageRollup, WorkflowRun
from dashboard.traffic.queries.run_sync_status import get_run_sync_status


def test_sample_history_is_consistent_with_sandbox_and_rollups(sandbox, admin):
    now = time.time()
    schedule = build_schedule(
        sample_account.create_sample_account(sandbox, now), now, sample_account.FIRST_MINUTE
    )

    with time_machine.travel(now, tick=False):
        generate_sample_history(sandbox, schedule, until=now, admin=Actor.from_user(admin))

        checkout = Token.objects.get(name="checkout")
        sandbox_token = sandbox.tokens[checkout.nodaro_id]
        window = StoredWindow.objects.filter(token=checkout).latest("opened_at")
        assert window.accepted == sandbox.get_used_count(sandbox_token)
        # Nearly full, with enough of the window left to produce 429s.
        assert sandbox.get_used_count(sandbox_token) >= 25
        assert sandbox.get_reset_seconds(sandbox_token) > 30
        assert WorkflowRun.objects.exists()
        while get_run_sync_status().backfill_percent is not None:
            backfill_runs()
        assert WorkflowRun.objects.count() == sum(
            bool(run.token_id) for run in sandbox.runs.values()
        )

    logged_requests = RequestLog.objects.filter(token=checkout)
    hourly_rollups = UsageRollup.objects.filter(token_id=checkout.pk, step=HOUR)
    runs = [run for run in sandbox.runs.values() if run.token_id == sandbox_token.id]
    assert logged_requests.filter(status=202).count() == len(runs)
    assert hourly_rollups.aggregate(accepted=Sum("accepted"), rate_limited=Sum("rate_limited")) == {
        "accepted": len(runs) + logged_requests.filter(status=500, counted=True).count(),
        "rate_limited": logged_requests.filter(status=429).count(),
    }
    assert timezone.now() - logged_requests.earliest("sent_at").sent_at > timedelta(days=6.9)

    by_token = RequestLog.objects.values_list("token__name").annotate(Count("pk"))
    assert set(dict(by_token)) == {
        "checkout",
        "catalog-sync",
        "support-bot",
        "mailer",
        "design-studio",
        None,
    }
    assert set(RequestLog.objects.values_list("cause", flat=True)) == {
        None,
        "token_budget",
        "webhook",
        "out_of_credits",
        "upstream_error",
    }
    error_incidents = Incident.objects.exclude(cause__in=["token_budget", "webhook"])
    assert [
        (incident.cause, incident.close_reason, incident.notes.count())
        for incident in error_incidents.order_by("started_at")
    ] == [("out_of_credits", "stopped", 1), ("upstream_error", "stopped", 1)]
    run_latencies = RequestLog.objects.filter(status=202).values_list("duration_ms", flat=True)
    assert 100 < median(run_latencies) < 300
    changes = LimitChange.objects.filter(token=checkout)
    assert [(round((change.at.timestamp() - now) / 86_400), change.new) for change in changes] == [
        (-5, 20),
        (-2, 30),
    ]
    *closed_incidents, open_incident = Incident.objects.filter(
        token=checkout, cause="token_budget"
    ).order_by("started_at")
    assert [(incident.close_reason, incident.notes.count()) for incident in closed_incidents] == [
        ("stopped", 1)
    ] * 2
    assert open_incident.closed_at is None

    rotation = Rotation.objects.get()
    assert rotation.stage == RotationStage.FINISHED
    assert RequestLog.objects.filter(token=rotation.old).exists()
    assert RequestLog.objects.filter(token=rotation.new).exists()
    smoothed_requests = RequestLog.objects.filter(token__name="mailer")
    assert not smoothed_requests.filter(status=429).exists()
    assert smoothed_requests.filter(waited_ms__gt=0).count() > 50
