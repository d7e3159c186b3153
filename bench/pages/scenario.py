"""The data that the pages show in addition to the week of traffic."""

import json
import re
import uuid
from datetime import timedelta

from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.urls import URLResolver, get_resolver

from bench.pages.clock import NOW
from bench.pages.installs import CACHED_APPS
from bench.pages.sample_traffic import REVOKED_TOKEN, START_TIME
from dashboard.core import leases
from dashboard.core.schema import open_database
from dashboard.incidents.models import CloseReason, Incident
from dashboard.incidents.report import IncidentReport
from dashboard.incidents.topics import IncidentTopic
from dashboard.rotation.models import Rotation
from dashboard.runtime.scheduler import LEASE_NAME
from dashboard.tokens.models import LimitChange, Token
from dashboard.traffic.models import GatewayInstance, RunSyncCheckpoint
from dashboard.tuning.replay import replay_demand


def create_scenario():
    _reset_other_apps()
    _revert_command_changes()
    GatewayInstance.objects.get_or_create(id=uuid.UUID(int=1), started_at=START_TIME, seen_at=NOW)
    checkpoint_fields = {
        "started_at": START_TIME,
        "newest_at": NOW,
        "followed_at": NOW,
        "backfilled": True,
    }
    RunSyncCheckpoint.objects.get_or_create(checkpoint_fields, pk=1)
    Token.objects.filter(pk=4).update(predecessor=2)
    Rotation.objects.create(
        old_id=2,
        new_id=4,
        started_at=NOW - timedelta(days=2),
        recipient_kind="person",
        delivered_at=NOW - timedelta(days=2),
    )
    incident_paths = _add_incidents()
    replay_demand(Token.objects.get(pk=1))
    print(json.dumps(list(dict.fromkeys([*_iter_paths(get_resolver()), *incident_paths]))))


def stop_jobs():
    """Hold the scheduler's lease, so that no job modifies the sample data."""
    assert leases.acquire_lease(LEASE_NAME, holder="bench", ttl_seconds=10**9)


def _add_incidents():
    """Create a two-hour, a week-long and a closed incident, and return their page paths."""
    day = timedelta(days=1)
    incidents = [
        _add_incident(IncidentTopic("token_budget", 1), NOW - timedelta(hours=2), NOW, token_id=1),
        _add_incident(IncidentTopic("dead_token"), START_TIME, NOW),
        _add_incident(
            IncidentTopic("token_budget", 1),
            NOW - 3 * day,
            NOW - 2 * day,
            token_id=1,
            closed_at=NOW - 2 * day,
            close_reason=CloseReason.STOPPED,
        ),
    ]
    return [f"/incidents/{incident.pk}/" for incident in incidents]


def _add_incident(topic, started_at, last_at, **fields):
    incident = Incident(
        topic=topic.key, cause=topic.cause, started_at=started_at, last_at=last_at, **fields
    )
    incident.count = sum(caller.request_count for caller in IncidentReport(incident).callers)
    assert incident.count
    incident.save()
    return incident


def _revert_command_changes():
    """Revert the limit changes and successor tokens that the timed commands create."""
    LimitChange.objects.all().delete()
    Token.objects.filter(pk__gt=REVOKED_TOKEN).delete()
    Token.objects.update(rate_limit=120, changed_at=None)


def _reset_other_apps():
    cascade = "CASCADE" if connection.vendor == "postgresql" else ""
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            if not table.startswith((*CACHED_APPS, "django_migrations")):
                cursor.execute(f"DROP TABLE {table} {cascade}")
    MigrationRecorder(connection).migration_qs.exclude(app__in=CACHED_APPS).delete()
    open_database(upgrade=True)


def _iter_paths(resolver, prefix="/"):
    """Yield every URL path, with 1 for each parameter."""
    for entry in resolver.url_patterns:
        path = prefix + re.sub(r"<[^>]+>", "1", str(entry.pattern))
        yield from _iter_paths(entry, path) if isinstance(entry, URLResolver) else [path]
