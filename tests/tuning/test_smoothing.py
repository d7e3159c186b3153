import pytest

from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.tokens.errors import TokenDeletedError
from dashboard.tokens.models import Token
from dashboard.tokens.services import delete_token
from dashboard.tuning.errors import InvalidQueueTimeError
from dashboard.tuning.queries import get_max_queue_seconds
from dashboard.tuning.services import clean_queue_seconds, set_smoothing


def test_smoothing_defaults_to_off_and_audits_each_change(actor, token):
    queue_times = [get_max_queue_seconds(token)]
    for seconds in (50, 50, 120, 0):
        set_smoothing(actor=actor, token=token, seconds=seconds)
        queue_times.append(get_max_queue_seconds(token))
    assert queue_times == [0, 50, 50, 120, 0]
    entries = AuditEntry.objects.filter(action="token.smoothing").order_by("pk")
    assert list(entries.values_list("old", "new")) == [(0, 50), (50, 120), (120, 0)]
    first, *_ = format_audit_entries(entries)
    assert (first.old, first.new) == ("Off", "50 s")


@pytest.mark.parametrize("text", [" 50 ", "５０", "50s", "50 s\n"])
def test_clean_queue_seconds_accepts_whitespace_full_width_and_unit(text):
    assert clean_queue_seconds(text) == 50


@pytest.mark.parametrize("text", ["", "121", "-1", "1.5", "1m"])
def test_clean_queue_seconds_rejects_invalid_text(text):
    with pytest.raises(InvalidQueueTimeError) as raised:
        clean_queue_seconds(text)
    assert raised.value.max_seconds == 120


def test_set_smoothing_rejects_deleted_token(actor, token):
    delete_token(token=token, actor=actor)
    with pytest.raises(TokenDeletedError):
        set_smoothing(actor=actor, token=token, seconds=50)


def test_smooth_command_fetches_unsynced_token(connected, run_command):
    connected.add_token("checkout")
    assert "still gets 429s" not in run_command("smooth", "checkout", "65")
    output = run_command("smooth", "checkout", "50")
    assert "queued for up to 50 s" in output
    assert "still gets 429s. Use 65 s or more." in output
    assert get_max_queue_seconds(Token.objects.get()) == 50
