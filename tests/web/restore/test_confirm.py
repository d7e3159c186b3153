from datetime import timedelta

from dashboard.account.models import Connection
from dashboard.account.restore import prepare_for_backup
from dashboard.audit.models import AuditEntry
from dashboard.rotation.services import schedule_disable, start_rotation
from dashboard.tuning.jobs import end_due_raises
from dashboard.tuning.services import set_limit
from tests.fixtures.account import connect_to_sandbox

BANNER = "Timed steps are paused after a restore."


def test_timed_steps_are_paused_until_admin_resumes(
    frozen_clock, connected, client_as_admin, client_as_support, token, add_token, actor
):
    set_limit(token=token, limit=120, minutes=15, actor=actor)
    rotation = start_rotation(token=add_token("nightly"), actor=actor)
    schedule_disable(rotation=rotation, idle_timeout=timedelta(hours=1), actor=actor)
    prepare_for_backup(Connection.get_current()).save()
    connect_to_sandbox(connected)
    frozen_clock.shift(20 * 60)
    end_due_raises()
    assert token.remote.rate_limit == 120

    assert BANNER in client_as_support.get("/tokens/").text
    assert client_as_support.post("/restore/").status_code == 403
    assert 'href="/restore/"' in client_as_admin.get("/tokens/").text
    page = client_as_admin.get("/restore/").text
    assert f"Lower the limit of {token.label} from 120 to 30" in page
    assert f"Disable {rotation.old.label} after 1 h idle." in page

    assert BANNER not in client_as_admin.post("/restore/", follow=True).text
    assert AuditEntry.objects.first().action == "restore.resume"
    end_due_raises()
    assert token.remote.rate_limit == 30


def test_restore_page_has_no_resume_button_when_not_paused(client_as_admin, connected):
    page = client_as_admin.get("/restore/").text
    assert "Timed steps are running." in page
    assert "Resume timed steps" not in page
