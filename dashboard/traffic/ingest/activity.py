"""Updates to each token's `TokenActivity`."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from dashboard.core.periods import from_epoch
from dashboard.traffic.models import TokenActivity
from dashboard.traffic.records import RequestRecord


def update_token_activity(entries: Iterable[tuple[RequestRecord, int | None]]) -> None:
    records_by_token: dict[int, list[RequestRecord]] = defaultdict(list)
    for record, token_id in entries:
        if token_id:
            records_by_token[token_id].append(record)
    activities = TokenActivity.objects.in_bulk(records_by_token)
    for token_id, records in records_by_token.items():
        records.sort(key=attrgetter("sent_at"))
        first_at, last_at = from_epoch(records[0].sent_at), from_epoch(records[-1].sent_at)
        activity = activities.get(token_id) or TokenActivity(
            token_id=token_id, first_seen_at=first_at, seen_at=last_at
        )
        activity.first_seen_at, activity.seen_at = (
            min(activity.first_seen_at, first_at),
            max(activity.seen_at, last_at),
        )
        if accepted := [
            record for record in records if record.has_success_status and record.requires_token
        ]:
            sent_at = from_epoch(accepted[-1].sent_at)
            activity.accepted_at = max(activity.accepted_at or sent_at, sent_at)
        if rate_limited := [record for record in records if record.is_over_budget and record.limit]:
            sent_at = from_epoch(rate_limited[-1].sent_at)
            if sent_at >= (activity.rate_limited_at or sent_at):
                activity.rate_limited_at, activity.enforced_limit = sent_at, rate_limited[-1].limit
        activity.save()
