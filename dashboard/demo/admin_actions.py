"""The admin's actions during the sample week."""

from collections.abc import Callable
from functools import partial

import time_machine

from dashboard.audit.actors import Actor
from dashboard.demo.sample_account import (
    DAY_MINUTES,
    FIRST_MINUTE,
    HOUR_MINUTES,
    NEWSLETTER_MINUTE,
    PREVIEW_SALE_MINUTE,
)
from dashboard.incidents.models import Incident
from dashboard.incidents.services import add_note
from dashboard.nodaro.limits import FailureCause
from dashboard.rotation import services as rotations
from dashboard.rotation.models import Rotation
from dashboard.rotation.services import reveal_successor
from dashboard.tokens.lookup import find_token
from dashboard.tokens.services import set_owner_and_note
from dashboard.tuning.recommendation import SUGGESTED_QUEUE_SECONDS
from dashboard.tuning.services import set_limit, set_smoothing

# Each token's owner, and where it is used.
TOKEN_NOTES = {
    "checkout": ("Payments team", "The order flow in n8n, and the storefront"),
    "catalog-sync": ("Catalog team", "The nightly product photo job"),
    "support-bot": ("Support team", "The help desk’s reply drafts"),
    "mailer": ("Marketing team", "Banners for campaign emails"),
    "design-studio": ("Design team", "Images from the design tool"),
}
# One note for each past incident of the cause, oldest first.
INCIDENT_NOTES = {
    FailureCause.TOKEN_BUDGET: [
        "The newsletter went out early. The payments team is resending the orders that failed.",
        "Same pattern as the newsletter. 30 may not be enough for the real sale.",
    ],
    FailureCause.OUT_OF_CREDITS: [
        "A batch of sale banners used up the credits. Finance added more."
    ],
    FailureCause.UPSTREAM_ERROR: ["Nodaro recovered without any change on our side."],
}


def _set_token_notes(admin: Actor) -> None:
    for name, (owner, note) in TOKEN_NOTES.items():
        set_owner_and_note(token=find_token(name), owner=owner, note=note, actor=admin)


def _set_token_limit(name: str, limit: int, reason: str, admin: Actor) -> None:
    set_limit(token=find_token(name), limit=limit, actor=admin, reason=reason)


def _enable_smoothing(name: str, reason: str, admin: Actor) -> None:
    set_smoothing(
        token=find_token(name), seconds=SUGGESTED_QUEUE_SECONDS, actor=admin, reason=reason
    )


def _start_rotation(name: str, reason: str, admin: Actor) -> None:
    rotation = rotations.start_rotation(token=find_token(name), actor=admin, reason=reason)
    reveal_successor(rotation=rotation, actor=admin)
    assert rotation.new
    rotations.confirm_delivery(rotation=rotation, expected_token_id=rotation.new.pk, actor=admin)


def _disable_old_token(admin: Actor) -> None:
    rotations.disable_old_token(rotation=Rotation.objects.get(), actor=admin)


def _finish_rotation(admin: Actor) -> None:
    rotations.finish_rotation(rotation=Rotation.objects.get(), actor=admin)


# Keyed by the minute in which each action runs.
ADMIN_ACTIONS: dict[int, Callable[[Actor], None]] = {
    FIRST_MINUTE: _set_token_notes,
    -6 * DAY_MINUTES - 2 * HOUR_MINUTES: partial(
        _set_token_limit, "catalog-sync", 120, "The catalog has doubled"
    ),
    NEWSLETTER_MINUTE + 12: partial(
        _set_token_limit, "checkout", 20, "Rate limited during the newsletter"
    ),
    -4 * DAY_MINUTES: partial(_start_rotation, "support-bot", "A contractor has left"),
    -4 * DAY_MINUTES + HOUR_MINUTES: _disable_old_token,
    -3 * DAY_MINUTES: _finish_rotation,
    PREVIEW_SALE_MINUTE + 9: partial(
        _set_token_limit, "checkout", 30, "Rate limited during the preview sale"
    ),
    -DAY_MINUTES - HOUR_MINUTES: partial(
        _set_token_limit, "support-bot", 15, "It never needs more"
    ),
    -2 * HOUR_MINUTES: partial(_enable_smoothing, "mailer", "The sale’s emails go out in batches"),
}


def add_incident_notes(admin: Actor) -> None:
    for cause, notes in INCIDENT_NOTES.items():
        incidents = Incident.objects.filter(cause=cause).order_by("started_at")
        for incident, text in zip(incidents, notes, strict=False):
            with time_machine.travel(incident.last_at):
                add_note(actor=admin, incident=incident, text=text)
