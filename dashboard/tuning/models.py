"""Models for smoothing, temporary raises and demand replays."""

from django.db import models
from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from dashboard.core.fields import ErrorField
from dashboard.tokens.models import LimitChange, Token


class Smoothing(models.Model):
    """The gateway's queueing setting for a token. Without a row, smoothing is off."""

    token = models.OneToOneField(Token, models.CASCADE, primary_key=True, related_name="smoothing")
    max_queue_seconds = models.PositiveSmallIntegerField()


class TemporaryRaiseQuerySet(models.QuerySet["TemporaryRaise"]):
    def filter_active(self) -> TemporaryRaiseQuerySet:
        """Return the raises that Nodaro applied and that no later limit change superseded."""
        later_changes = LimitChange.objects.filter(
            token=OuterRef("token"), pk__gt=OuterRef("previous_limit_change_id")
        )
        return self.filter(
            ~Exists(later_changes.exclude(new=OuterRef("limit"))), token__rate_limit=F("limit")
        )


class TemporaryRaise(models.Model):
    """A raise, stored before the API call so that it ends even after a lost response or crash."""

    token = models.ForeignKey(Token, models.CASCADE, related_name="temporary_raises")
    limit = models.PositiveIntegerField()
    usual_limit = models.PositiveIntegerField()
    ends_at = models.DateTimeField()
    previous_limit_change_id = models.BigIntegerField()  # The latest earlier `LimitChange`.
    failure = ErrorField()  # The error of the last attempt to end it.
    failed_at = models.DateTimeField(null=True)

    objects = TemporaryRaiseQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    @property
    def is_overdue(self) -> bool:
        return self.ends_at <= timezone.now()


class DemandReplay(models.Model):
    """The simulated result of a token's demand at each limit, computed by a background job."""

    token = models.OneToOneField(Token, models.CASCADE, primary_key=True, related_name="replay")
    computed_at = models.DateTimeField()

    first_at = models.DateTimeField()
    last_at = models.DateTimeField()
    requests = models.IntegerField()  # Observed by the gateway.
    runs = models.IntegerField()  # Observed only in run history.
    busiest_hours = models.IntegerField(null=True)  # Set if the demand was sampled.

    rate_limited_counts = models.JSONField()  # At each limit from the lowest to the highest.
    queue_seconds = models.JSONField()  # Per limit: the queue time that avoids every 429.
    tokens_needed = models.IntegerField(null=True)  # Null if `MAX_TOKENS` is not enough.

    month_peak = models.IntegerField()  # The 30-day peak, which may precede the replay.
    known_since = models.DateTimeField()  # The first usage in those 30 days.
    enforced_limit = models.IntegerField()  # From Nodaro's latest 429 this week, or 0.
    # Whether some traffic is missing from both the gateway and run history.
    has_unobserved_traffic = models.BooleanField(default=False)

    class Meta:
        db_table = "tuning_replay"


class ReplayedLimit(models.Model):
    """A change in the lowest limit that fits the replay, so that past reports stay the same."""

    token = models.ForeignKey(Token, models.CASCADE, related_name="replayed_limits")
    at = models.DateTimeField()
    limit = models.IntegerField()  # 0 if there was no demand.

    class Meta:
        ordering = ["pk"]
