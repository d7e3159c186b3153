"""Groups failures into topics. Each topic has at most one open incident."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q, QuerySet

from dashboard.core.periods import HOUR, MINUTE, round_down
from dashboard.incidents.causes import KNOWN_CREDENTIAL_CAUSES, PER_CODE_CAUSES
from dashboard.incidents.models import Incident
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Credential, Token, compute_lineage_roots
from dashboard.traffic.models import CauseRollup, UnattributedCredential
from dashboard.traffic.models.rollups import BACKFILL_CLIENT, UNATTRIBUTED_TOKEN_ID
from dashboard.traffic.queries.limit_responses import LimitResponseGroup
from dashboard.traffic.records import PREFIX_LENGTH
from dashboard.traffic.retention.policy import get_detail_retention_cutoff
from dashboard.traffic.subjects import PER_TOKEN_CAUSES

MAX_MINUTE_ROLLUP_SPAN = timedelta(hours=6)
"""A longer period is read from hourly rollups, except for the partial hours at its ends."""


class IncidentTopic(NamedTuple):
    cause: str
    root_token_id: int = UNATTRIBUTED_TOKEN_ID
    """The first token of a lineage, so that a rotation does not start a new incident."""
    route: str = ""
    subject: str = ""

    @property
    def key(self) -> str:
        return " ".join(map(str, self))


def build_topic(cause: str, root_token_id: int, route: str, subject: str) -> IncidentTopic:
    match cause:
        case FailureCause.TOKEN_BUDGET:
            return IncidentTopic(cause, root_token_id, subject=subject)
        case FailureCause.INVALID_TOKEN:
            # Prefixes are client-controlled, so all unknown tokens share one incident.
            return IncidentTopic(cause, root_token_id)
        case FailureCause.WEBHOOK | FailureCause.APP_DAILY_RUNS | FailureCause.INVITE_CAP:
            return IncidentTopic(cause, subject=subject)
        case FailureCause.ROUTE_LIMIT:
            return IncidentTopic(cause, route=route, subject=subject)
        case FailureCause.OUT_OF_CREDITS | FailureCause.RUN_FAILED:
            return IncidentTopic(cause, subject=subject)
    return IncidentTopic(cause)


def get_root_token_ids() -> dict[int, int]:
    """Map each token id to the id of the first token in its lineage."""
    predecessors = Token.objects.values_list("pk", "predecessor")
    return {UNATTRIBUTED_TOKEN_ID: UNATTRIBUTED_TOKEN_ID, **compute_lineage_roots(predecessors)}


def get_token_ids_by_attributed_prefix() -> dict[str, int]:
    """Map each prefix to its token, unless another token or an unattributed credential has it."""
    rows = Token.objects.filter(credential__isnull=False).values_list("prefix", "pk")
    pairs = [(prefix[:PREFIX_LENGTH], pk) for prefix, pk in rows]
    counts = Counter(prefix for prefix, _pk in pairs)
    counts.update(
        UnattributedCredential.objects.filter(prefix__in=counts)
        .exclude(fingerprint__in=Credential.objects.values("fingerprint"))
        .values_list("prefix", flat=True)
    )
    return {prefix: pk for prefix, pk in pairs if counts[prefix] == 1}


def list_lineage_ids(token_ids: Collection[int]) -> list[int]:
    """Return `token_ids` with the ids of all their predecessors and successors."""
    root_ids = get_root_token_ids()
    selected_root_ids = {root_ids[pk] for pk in token_ids}
    return [pk for pk in root_ids if root_ids[pk] in selected_root_ids]


def get_open_incident_ids(groups: Collection[LimitResponseGroup]) -> dict[LimitResponseGroup, int]:
    """Map each of `groups` that has an open incident to that incident's id."""
    incident_ids = dict(Incident.objects.filter(closed_at=None).values_list("topic", "pk"))
    root_ids = get_root_token_ids()
    topics = {
        group: build_topic(
            group.cause, root_ids[group.token_id or 0], group.route, group.subject
        ).key
        for group in groups
    }
    return {group: incident_ids[key] for group, key in topics.items() if key in incident_ids}


def get_detectable_rollups() -> QuerySet[CauseRollup]:
    """Return the rollups that can belong to an incident, which excludes backfilled runs."""
    rows = CauseRollup.objects.filter(count__gt=0)
    return rows.exclude(cause=FailureCause.RUN_FAILED, client=BACKFILL_CLIENT)


def get_incident_rollups(incident: Incident) -> QuerySet[CauseRollup]:
    """Return all rollups of the incident's topic. Filter them with `build_period_filter`."""
    rows = get_detectable_rollups().filter(cause=incident.cause)
    if incident.cause in PER_TOKEN_CAUSES:
        condition = Q(token_id__in=list_lineage_ids([incident.token_id or UNATTRIBUTED_TOKEN_ID]))
        if incident.subject:  # The prefix under which 429s were counted until their attribution.
            unattributed = Q(token_id=UNATTRIBUTED_TOKEN_ID, subject=incident.subject)
            condition = condition | unattributed if incident.token_id else unattributed
        return rows.filter(condition)
    if incident.cause in KNOWN_CREDENTIAL_CAUSES:
        rows = rows.exclude(token_id=UNATTRIBUTED_TOKEN_ID)
    if incident.route:
        rows = rows.filter(route=incident.route)
    has_subject = incident.subject or incident.cause in PER_CODE_CAUSES
    return rows.filter(subject=incident.subject) if has_subject else rows


def build_period_filter(first: datetime, last: datetime) -> Q:
    """Return a filter for rollups that cover each minute from `first` to `last` exactly once."""
    start, end = round_down(first, MINUTE), round_down(last, MINUTE) + timedelta(minutes=1)

    def match_rollups(step: int, since: datetime, until: datetime) -> Q:
        return Q(step=step, start__gte=since, start__lt=until)

    if start < get_detail_retention_cutoff():  # The minute rollups have expired.
        return match_rollups(HOUR, round_down(start, HOUR), end)
    if end - start <= MAX_MINUTE_ROLLUP_SPAN:
        return match_rollups(MINUTE, start, end)
    hours_start, hours_end = round_down(start, HOUR) + timedelta(hours=1), round_down(end, HOUR)
    return (
        match_rollups(MINUTE, start, hours_start)
        | match_rollups(HOUR, hours_start, hours_end)
        | match_rollups(MINUTE, hours_end, end)
    )
