"""Whether a leak needs a review of persistent access, according to the audit log."""

from enum import StrEnum

from django.db.models import DateTimeField, Exists, ExpressionWrapper, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from dashboard.audit.models import AuditEntry
from dashboard.rotation.access_audit_actions import AccessAction
from dashboard.rotation.models import Rotation
from dashboard.rotation.persistent_access.errors import NoLeakReportedError
from dashboard.tokens.audit_actions import TokenAction
from dashboard.tokens.lookup import find_matching_tokens, find_token
from dashboard.tokens.models import PROPAGATION_DELAY, Token


class ScopeHistory(StrEnum):
    UNSCOPED = "unscoped"  # Now or at any earlier time.
    UNKNOWN = "unknown"
    ALWAYS_SCOPED = "always_scoped"


def get_scope_history(token: Token) -> ScopeHistory:
    """Return `ALWAYS_SCOPED` only if the audit log has every scope since the token's creation."""
    entries = AuditEntry.objects.filter(
        subject_id=token.nodaro_id, action__in=[TokenAction.CREATE, TokenAction.SCOPE]
    )
    scopes, has_initial_scope = [token.workflow_ids], False
    for entry in entries:
        if entry.action == TokenAction.SCOPE:  # A failed change may have been applied too.
            scopes += [entry.old, entry.new]
        elif entry.new:  # The entry for a token created directly at Nodaro has no values.
            scopes.append(entry.new["workflow_ids"])
            has_initial_scope = True
    if not all(scopes):
        return ScopeHistory.UNSCOPED
    return ScopeHistory.ALWAYS_SCOPED if has_initial_scope else ScopeHistory.UNKNOWN


def list_unreviewed_leaks() -> QuerySet[Rotation]:
    """Return the leaks with no waiver, and no review since the token last stopped working."""
    closes_at = ExpressionWrapper(
        Coalesce("old__disabled_at", "old__deleted_at") + PROPAGATION_DELAY, DateTimeField()
    )
    reviews = AuditEntry.objects.filter(
        Q(action=AccessAction.REVIEW, at__gte=OuterRef("closes_at")) | Q(action=AccessAction.WAIVE),
        subject_id=OuterRef("old__nodaro_id"),
    )
    leaks = Rotation.objects.filter(is_leak=True).select_related("old", "new")
    return leaks.annotate(closes_at=closes_at).filter(~Exists(reviews))


def list_open_rotations() -> list[Rotation]:
    """Return the rotations in progress and the unreviewed leaks, in one query."""
    is_unreviewed = Q(pk__in=list_unreviewed_leaks().values("pk"))
    return list(Rotation.objects.filter(Q(ended_at=None) | is_unreviewed).select_related("old"))


def get_current_review(rotation: Rotation) -> AuditEntry | None:
    """Return the review or waiver that closes the leak, or None."""
    if list_unreviewed_leaks().filter(pk=rotation.pk).exists():
        return None
    return AuditEntry.objects.filter(
        subject_id=rotation.old.nodaro_id, action__in=[AccessAction.REVIEW, AccessAction.WAIVE]
    ).first()


def find_leak(text: str) -> Rotation:
    """Return a leak in the lineage of the token matching `text`.

    A leak of a matching token takes precedence, then an unreviewed one, then the latest.
    """
    token = find_token(text, include_deleted=True)
    for tokens in (find_matching_tokens(text, include_deleted=True), token.get_lineage()):
        for leaks in (list_unreviewed_leaks(), Rotation.objects.filter(is_leak=True)):
            if leak := leaks.filter(old__in=tokens).first():
                return leak
    raise NoLeakReportedError(token=token.label)
