"""Attribution of credentials that Tokendeck did not create, where the token is unambiguous."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from dashboard.core import bulk_sql
from dashboard.core.periods import from_epoch
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.models import PROPAGATION_DELAY, Credential, Token
from dashboard.traffic.ingest import request_log, run_matching, windows
from dashboard.traffic.ingest.activity import update_token_activity
from dashboard.traffic.ingest.lock import acquire_ingest_lock
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import RequestLog, UnattributedCredential
from dashboard.traffic.records import PREFIX_LENGTH, RequestRecord

DELETION_GRACE_PERIOD = PROPAGATION_DELAY + timedelta(seconds=5)
MAX_REATTRIBUTED_REQUESTS = 2000
REATTRIBUTION_PERIOD = timedelta(minutes=5)
"""How far back a newly attributed credential's requests are reassigned to its token."""


def get_token_ids_by_fingerprint() -> dict[str, int]:

    return dict(Credential.objects.values_list("fingerprint", "token_id"))


def save_unattributed_credentials(
    records: Iterable[RequestRecord], token_ids_by_fingerprint: dict[str, int]
) -> bool:
    """Store the unattributed credentials that Nodaro accepted. Return whether there were any."""
    rows = {
        record.credential: (record.credential, record.prefix, from_epoch(record.sent_at))
        for record in records
        if record.credential not in token_ids_by_fingerprint
        and record.prefix
        and record.proves_credential
    }
    merge_rules = {"prefix": bulk_sql.MERGE_REPLACE, "seen_at": bulk_sql.MERGE_MAX}
    bulk_sql.upsert_rows(UnattributedCredential, ["fingerprint"], merge_rules, rows.values())
    return bool(rows)


def find_attributable_credentials() -> list[Credential]:
    """Return an unsaved `Credential` for each unambiguous prefix.

    A prefix is unambiguous if it matches exactly one unattributed credential and exactly one token,
    and that token has no credential yet.
    """
    tokens_by_prefix: dict[str, list[Token]] = defaultdict(list)
    for token in Token.objects.select_related("credential"):
        tokens_by_prefix[token.prefix[:PREFIX_LENGTH]].append(token)
    credentials_by_prefix: dict[str, list[UnattributedCredential]] = defaultdict(list)
    unattributed = UnattributedCredential.objects.exclude(
        fingerprint__in=Credential.objects.values("fingerprint")
    )
    for credential in unattributed.filter(prefix__in=tokens_by_prefix):
        credentials_by_prefix[credential.prefix].append(credential)

    attributable = []
    for prefix, (credential, *conflicts) in credentials_by_prefix.items():
        candidates = [
            token
            for token in tokens_by_prefix[prefix]
            if token.deleted_at is None
            or credential.seen_at < token.deleted_at + DELETION_GRACE_PERIOD
        ]
        if not conflicts and len(candidates) == 1 and not hasattr(candidates[0], "credential"):
            attributable.append(
                Credential(fingerprint=credential.fingerprint, token_id=candidates[0].pk)
            )
    return attributable


def attribute_pending_credentials() -> None:
    """Attribute the credentials that were used before their token was synced."""
    if find_attributable_credentials():
        with acquire_ingest_lock():
            accumulator = RollupAccumulator()
            changed_at_by_token = attribute_credentials(accumulator)
            accumulator.save_rollups()
            windows.recompute_windows(changed_at_by_token)


def attribute_credentials(accumulator: RollupAccumulator) -> dict[int, float]:
    """Attribute each unambiguous credential and reassign its recent requests to its token.

    Return the time of the earliest reassigned request by token id.
    """
    changed_at_by_token = {}
    for credential in find_attributable_credentials():
        Credential.objects.bulk_create([credential], ignore_conflicts=True)
        since = UnattributedCredential.objects.get(pk=credential.pk).seen_at - REATTRIBUTION_PERIOD
        UnattributedCredential.objects.filter(pk=credential.pk).delete()
        unattributed = RequestLog.objects.filter(
            token=None, sent_at__gte=since, credential=credential.pk
        )
        rows = list(unattributed.order_by("-sent_at")[:MAX_REATTRIBUTED_REQUESTS])
        RequestLog.objects.filter(pk__in=[row.pk for row in rows]).update(token=credential.token_id)
        records = [request_log.convert_to_record(row) for row in rows]
        accumulator.add_records(((record, None) for record in records), sign=-1)
        accumulator.add_records((record, credential.token_id) for record in records)
        update_token_activity((record, credential.token_id) for record in records)
        run_matching.mark_runs_for_rematch(records)
        if records:
            changed_at_by_token[credential.token_id] = records[-1].sent_at
    return changed_at_by_token


class NewCredentialResolver:
    """A job that syncs tokens as soon as an unattributed credential appears."""

    def __init__(self) -> None:
        self._checked_fingerprints: set[str] = set()

    def resolve_credentials(self) -> None:
        """Sync tokens once per new credential, which may belong to another account."""
        fingerprints = set(UnattributedCredential.objects.values_list("pk", flat=True))
        if fingerprints - self._checked_fingerprints:
            sync_tokens()
        self._checked_fingerprints = fingerprints
        if fingerprints:
            attribute_pending_credentials()
