import json
from functools import partial

import pytest
from django.db import connection
from django.utils import translation

from dashboard.account.restore import RestoreAction
from dashboard.audit.actors import SYSTEM_ACTOR, Actor
from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.audit.services import audit_failures, record_audit_entry
from dashboard.tokens.audit_actions import TokenAction
from dashboard.users.audit_actions import UserAction
from dashboard.users.errors import LastAdminError, UserNotFoundError

pytestmark = pytest.mark.django_db

SECRET = "ndr_5c61" + "ab" * 30


def read_failure_column():
    with connection.cursor() as cursor:
        cursor.execute("SELECT failure FROM audit_entry")
        return cursor.fetchone()[0]


def test_failure_is_stored_as_code_and_redacted_params_in_any_language():
    write_entry = partial(record_audit_entry, actor=SYSTEM_ACTOR, action=UserAction.REMOVE)

    with translation.override("ko"), pytest.raises(LastAdminError), audit_failures(write_entry):
        raise LastAdminError(email=f"{SECRET}@example.com")

    expected_params = {"email": "ndr_5c61...@example.com"}
    assert json.loads(read_failure_column()) == {
        "code": "user_last_admin",
        "params": expected_params,
    }
    failure = AuditEntry.objects.get().failure
    assert (type(failure), failure.params) == (LastAdminError, expected_params)


def test_audit_entry_rejects_update_and_delete():
    entry = record_audit_entry(actor=SYSTEM_ACTOR, action=TokenAction.DELETE)
    for mutate in (
        entry.save,
        entry.delete,
        AuditEntry.objects.all().delete,
        lambda: AuditEntry.objects.update(reason="edited"),
    ):
        with pytest.raises(TypeError, match="immutable"):
            mutate()
    assert AuditEntry.objects.get().reason == ""


def test_record_audit_entry_redacts_secrets_in_every_field():
    fields = {
        "subject_label": SECRET,
        "old": [SECRET],
        "new": {"note": SECRET},
        "failure": UserNotFoundError(email=SECRET),
    }
    record_audit_entry(
        actor=SYSTEM_ACTOR, action=TokenAction.NOTES, reason=f"Found {SECRET} in a log", **fields
    )
    assert "abab" not in str(AuditEntry.objects.values().get()) + read_failure_column()
    assert AuditEntry.objects.get().reason == "Found ndr_5c61... in a log"


def test_format_audit_entries_labels_action_values_and_actor():
    actor = Actor("command", "deploy")
    record_audit_entry(
        actor=actor, action=TokenAction.SCOPE, old={}, new={"1": "Teaser", "2": "Poster"}
    )
    [formatted] = format_audit_entries(AuditEntry.objects.all())
    assert (formatted.action, formatted.old) == ("Changed scope", "Whole account")
    assert (formatted.new, formatted.entry.actor_label) == (
        "Teaser, Poster",
        "deploy, on the command line",
    )


def test_new_process_registers_command_only_actions(install):
    script = (
        "from dashboard.audit.actions import get_registered_actions;"
        " print(*get_registered_actions())"
    )
    assert set(RestoreAction.values) < set(install.run_command("shell", "-c", script).split())


def test_new_process_deserializes_error_that_it_has_not_imported(install):
    script = (
        "from dashboard.core.errors import deserialize_error;"
        "print(deserialize_error({'code': 'user_last_admin', 'params': {'email': 'a@b.c'}}).params)"
    )
    assert "{'email': 'a@b.c'}" in install.run_command("shell", "--no-imports", "-c", script)
