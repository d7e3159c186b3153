"""The background check that closes the leaks of tokens that were always scoped."""

from dashboard.account.models import Connection
from dashboard.rotation.persistent_access.queries import list_unreviewed_leaks
from dashboard.rotation.persistent_access.services import waive_review_if_scoped


def waive_scoped_reviews() -> None:
    for rotation in list_unreviewed_leaks():
        if not Connection.get_current().is_backing_off:
            waive_review_if_scoped(rotation=rotation)
