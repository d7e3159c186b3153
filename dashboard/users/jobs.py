"""Scheduled cleanup of expired sessions, sign-in links and form submissions."""

from datetime import timedelta

from django.core.cache import cache
from django.db.models import F
from django.dispatch import receiver
from django.utils import timezone

from dashboard.core.signals import clock_stepped_back
from dashboard.users.models import SignInLink
from dashboard.users.sessions import SessionStore
from dashboard.users.submissions import delete_expired_submissions


def delete_expired_sessions_and_links() -> None:
    SessionStore.clear_expired()
    SignInLink.objects.filter(expires_at__lte=timezone.now()).delete()


@receiver(clock_stepped_back)
def shift_expiry_times(*, step: timedelta, **signal_arguments: object) -> None:
    """Prevent a step back from extending links, sessions and sign-in lockouts."""
    SignInLink.objects.update(expires_at=F("expires_at") - step)
    SessionStore.get_model_class().objects.update(expire_date=F("expire_date") - step)
    cache.clear()  # The times of failed attempts are inside the cached values.


SCHEDULE = {delete_expired_sessions_and_links: 3600, delete_expired_submissions: 60}
