"""Input validation that every token service function applies."""

from functools import partial

import pytest

from dashboard.audit.models import AuditEntry
from dashboard.tokens import services
from dashboard.tokens.creation import create_token
from dashboard.tokens.errors import NullCharacterError, ReasonTooLongError
from dashboard.tuning.services import set_limit, set_smoothing

SERVICES = {
    "create": lambda token, **arguments: create_token(
        **{"key": "k", "name": "new", "workflow_ids": []} | arguments
    ),
    "rename": partial(services.rename_token, name="shop"),
    "scope": partial(services.set_scope, workflow_ids=[]),
    "details": partial(services.set_owner_and_note, owner="Payments", note=""),
    "disable": services.disable_token,
    "enable": services.enable_token,
    "delete": services.delete_token,
    "limit": partial(set_limit, limit=60),
    "raise": partial(set_limit, limit=60, minutes=15),
    "smoothing": partial(set_smoothing, seconds=50),
}
NULL_ARGUMENTS = {
    "create": ["key", "name", "workspace_id", "owner", "note", "workflow_ids"],
    "rename": ["name"],
    "scope": ["workflow_ids"],
    "details": ["owner", "note"],
    "limit": ["limit"],
    "raise": ["limit"],
}


@pytest.mark.postgresql
@pytest.mark.parametrize("service_name", SERVICES)
def test_service_rejects_invalid_text_without_side_effects(connected, token, actor, service_name):
    call_service = partial(SERVICES[service_name], token=token, actor=actor)
    counts_before = (len(connected.calls), AuditEntry.objects.count())

    with pytest.raises(ReasonTooLongError) as raised:
        call_service(reason="x" * 501)
    for name in ["reason", *NULL_ARGUMENTS.get(service_name, [])]:
        with pytest.raises(NullCharacterError):
            call_service(**{name: ["a\0b"] if name == "workflow_ids" else "a\0b"})

    assert (raised.value.code, raised.value.max_length) == ("reason_too_long", 500)
    assert (len(connected.calls), AuditEntry.objects.count()) == counts_before


def test_service_stores_reason_of_max_length(token, actor):
    services.disable_token(token=token, actor=actor, reason="가" * 500)
    assert AuditEntry.objects.first().reason == "가" * 500
