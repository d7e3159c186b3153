"""Detected client issues, stored so that pages do not have to scan the request log."""

from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.core import clock
from dashboard.tokens.models import Token

# A retry loop is classified only after its required delay expires, which can take a full window.
FINDING_ONGOING_PERIOD = timedelta(minutes=3)


class FindingKind(models.TextChoices):
    EARLY_RETRIES = "hasty_retries", _("Retries 429s without backoff")
    FAST_POLLING = "fast_polling", _("Polls faster than every 2 s")
    UNBATCHED_POLLING = "single_polling", _("Polls jobs without batching")
    PERMANENT_ERROR_RETRIES = "final_repeats", _("Retries permanent errors")


class FindingQuerySet(models.QuerySet["Finding"]):
    def filter_by_period(self, since: datetime, until: datetime | None = None) -> FindingQuerySet:
        return self.filter(last_at__gte=since, started_at__lte=until or timezone.now())


class Finding(models.Model):
    """One occurrence of a client issue for a caller and route. See `FindingEvidence`."""

    kind = models.TextField(choices=FindingKind)
    token = models.ForeignKey(Token, models.CASCADE, null=True, db_index=False, related_name="+")
    address = models.TextField()
    client = models.TextField()
    method = models.TextField()
    route = models.TextField()
    started_at = models.DateTimeField()

    first_at = models.DateTimeField()
    last_at = models.DateTimeField(db_index=True)
    requests = models.IntegerField()
    status = models.IntegerField(null=True)
    seconds = models.FloatField(null=True)
    retry_after = models.IntegerField(null=True)
    jobs = models.IntegerField(null=True)

    objects = FindingQuerySet.as_manager()

    @property
    def is_ongoing(self) -> bool:
        return clock.is_recent(self.last_at, FINDING_ONGOING_PERIOD)
