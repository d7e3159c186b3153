"""Changes to alert settings. The audit log gets a destination's name and service, never its URL."""

from functools import partial

from django.conf import settings
from django.db import transaction

from dashboard.account.addresses import clean_pasted_text
from dashboard.alerts import errors
from dashboard.alerts.audit_actions import AlertAction, get_audit_key
from dashboard.alerts.formatting import build_test_alert
from dashboard.alerts.models import AlertKind, Destination
from dashboard.alerts.origin import add_origin
from dashboard.alerts.sending import get_service_name, send_alert
from dashboard.audit.actors import Actor
from dashboard.audit.services import audit_failures, record_audit_entry
from dashboard.incidents.models import Thresholds
from dashboard.tokens.validation import validate_no_secret

MAX_DESTINATIONS = 20
MAX_DESTINATION_NAME_LENGTH = 60
MAX_DESTINATION_ADDRESS_LENGTH = 2000
THRESHOLD_BOUNDS = {
    "min_failures": (1, 100_000),
    "min_duration_minutes": (1, 60),
    # A token that is constantly over its limit still gets no 429 for most of each minute.
    "idle_timeout_minutes": (2, 60),
    "near_percent": (10, 100),
    "near_windows": (2, 25),
    "invites_left": (0, 499),
    "source_timeout_minutes": (1, 1440),
    "expiry_warning_days": (1, 365),
    "max_token_age_days": (1, 3650),
}


def add_destination(*, actor: Actor, name: str, address: str) -> Destination:
    name, address = _clean_name(name), _clean_address(address)
    service = get_service_name(address)
    with transaction.atomic():
        Thresholds.get_for_update()
        addresses = [destination.address for destination in Destination.objects.all()]
        if address in addresses:
            raise errors.DuplicateDestinationError
        if len(addresses) >= MAX_DESTINATIONS:
            raise errors.TooManyDestinationsError(max_count=MAX_DESTINATIONS)
        name = name or service
        record_audit_entry(
            actor=actor, action=AlertAction.ADD_DESTINATION, subject_label=name, new=service
        )
        return Destination.objects.create(name=name, service=service, address=address)


@transaction.atomic
def remove_destination(*, actor: Actor, destination: Destination) -> None:
    """Delete `destination`. Do nothing if it is already deleted."""
    Thresholds.get_for_update()  # Prevents a concurrent transaction from enqueuing an alert for it.
    deleted_count, _ = Destination.objects.filter(pk=destination.pk).delete()
    if deleted_count:
        action = AlertAction.REMOVE_DESTINATION
        record_audit_entry(
            actor=actor, action=action, subject_label=destination.name, old=destination.service
        )


def send_test_alert(*, actor: Actor, destination: Destination) -> None:
    """Send synchronously, bypassing the outbox, so that the caller gets the result."""
    audit = partial(
        record_audit_entry,
        actor=actor,
        action=AlertAction.SEND_TEST,
        subject_label=destination.name,
    )
    with audit_failures(audit):
        language = Thresholds.get_current().language
        send_alert(add_origin(build_test_alert(language), language), destination)
    audit()


@transaction.atomic
def update_thresholds(*, actor: Actor, **values: object) -> None:
    """Set any of the `THRESHOLD_BOUNDS` fields, `muted` and `language`."""
    for name, value in values.items():
        if not _is_valid_setting(name, value):
            raise errors.InvalidAlertSettingError(name=name)
    thresholds = Thresholds.get_for_update()
    changes = {name: value for name, value in values.items() if value != getattr(thresholds, name)}
    if changes:
        old = {get_audit_key(name): getattr(thresholds, name) for name in changes}
        new = {get_audit_key(name): value for name, value in changes.items()}
        Thresholds.objects.update(**changes)
        record_audit_entry(actor=actor, action=AlertAction.UPDATE_THRESHOLDS, old=old, new=new)


def _is_valid_setting(name: str, value: object) -> bool:
    if name in THRESHOLD_BOUNDS:
        minimum, maximum = THRESHOLD_BOUNDS[name]
        return type(value) is int and minimum <= value <= maximum
    if name == "muted":
        return isinstance(value, list) and all(kind in AlertKind.values for kind in value)
    return name == "language" and value in [code for code, _ in settings.LANGUAGES]


def _clean_name(name: str) -> str:
    name = name.strip()
    if "://" in name:
        raise errors.AddressInDestinationNameError
    if len(name) > MAX_DESTINATION_NAME_LENGTH:
        raise errors.DestinationNameTooLongError(max_length=MAX_DESTINATION_NAME_LENGTH)
    return validate_no_secret(name)


def _clean_address(address: str) -> str:
    address = clean_pasted_text(address)
    if "@" in address and "/" not in address:
        raise errors.MailServerMissingError
    if len(address) > MAX_DESTINATION_ADDRESS_LENGTH:
        raise errors.InvalidDestinationAddressError
    return address
