import pytest

from dashboard.alerts import errors, services
from dashboard.alerts.models import Destination
from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.incidents.models import Thresholds

pytestmark = pytest.mark.usefixtures("database")

DESTINATION_URL = "json://127.0.0.1/hook"


@pytest.mark.parametrize(
    ("name", "address", "error_class"),
    [
        ("", "support@example.com", errors.MailServerMissingError),
        ("", "nothing://here", errors.InvalidDestinationAddressError),
        ("", DESTINATION_URL + "x" * 2000, errors.InvalidDestinationAddressError),
        (DESTINATION_URL, DESTINATION_URL, errors.AddressInDestinationNameError),
        ("x" * 61, DESTINATION_URL, errors.DestinationNameTooLongError),
    ],
    ids=["bare email", "unknown scheme", "long address", "address in name", "long name"],
)
def test_add_destination_rejects_invalid_input(actor, name, address, error_class):
    with pytest.raises(error_class):
        services.add_destination(actor=actor, name=name, address=address)

    assert not Destination.objects.exists()


def test_add_destination_normalizes_the_address_before_checking_for_duplicates(actor):
    services.add_destination(actor=actor, name="", address=DESTINATION_URL)

    with pytest.raises(errors.DuplicateDestinationError):
        services.add_destination(actor=actor, name="", address=f" <{DESTINATION_URL}>\n")


def test_add_destination_enforces_the_maximum_count(actor):
    for index in range(20):
        services.add_destination(actor=actor, name="", address=f"{DESTINATION_URL}/{index}")

    with pytest.raises(errors.TooManyDestinationsError) as raised:
        services.add_destination(actor=actor, name="", address=DESTINATION_URL)

    assert raised.value.max_count == Destination.objects.count() == 20


def test_remove_destination_is_idempotent(actor):
    destination = services.add_destination(actor=actor, name="", address=DESTINATION_URL)

    for _ in range(2):
        services.remove_destination(actor=actor, destination=destination)

    assert not Destination.objects.exists()
    assert AuditEntry.objects.filter(action="alerts.remove").count() == 1


def test_failed_test_alert_is_audited_with_its_status(actor, webhook_destination):
    webhook_destination.status = 403

    with pytest.raises(errors.DeliveryFailedError):
        services.send_test_alert(actor=actor, destination=Destination.objects.get())

    failure = AuditEntry.objects.get(action="alerts.test").failure
    assert (failure.code, failure.params) == ("delivery_failed", {"status": 403})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("idle_timeout_minutes", 1),
        ("near_percent", 101),
        ("near_windows", "5"),
        ("muted", ["unknown"]),
        ("muted", "opened"),
        ("language", "xx"),
        ("detected_until", None),
    ],
)
def test_update_thresholds_rejects_an_invalid_setting_and_saves_nothing(actor, name, value):
    with pytest.raises(errors.InvalidAlertSettingError) as raised:
        services.update_thresholds(actor=actor, invites_left=7, **{name: value})

    assert raised.value.name == name
    assert Thresholds.get_current().invites_left == 50
    assert not AuditEntry.objects.exists()


def test_update_thresholds_audits_settings_under_released_keys(actor):
    services.update_thresholds(
        actor=actor,
        min_failures=20,
        min_duration_minutes=2,
        idle_timeout_minutes=6,
        source_timeout_minutes=3,
    )

    entry = AuditEntry.objects.get()
    assert entry.new == {
        "refusals": 20,
        "lasting_minutes": 2,
        "quiet_minutes": 6,
        "silent_minutes": 3,
    }
    [formatted] = format_audit_entries([entry])
    assert formatted.old.split("; ") == [
        "Minimum failed requests: 10",
        "Minimum duration (minutes): 1",
        "Idle timeout (minutes): 5",
        "Reporting timeout (minutes): 2",
    ]
