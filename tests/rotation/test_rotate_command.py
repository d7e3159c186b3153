import os
import subprocess
from functools import partial

import pytest

from dashboard.core.errors import TokendeckError
from dashboard.rotation import errors, services
from dashboard.rotation.services import reveal_successor
from dashboard.tokens.errors import ReasonTooLongError
from dashboard.tokens.lookup import find_token


@pytest.fixture
def run_rotate(run_command):
    return partial(run_command, "rotate")


def list_active_secrets(sandbox):
    return [token.secret for token in sandbox.tokens.values() if token.is_active]


def test_rotate_deletes_successor_on_closed_pipe_and_prints_secret_on_rerun(install, sandbox):
    old = sandbox.add_token("checkout")
    install.connect_account(sandbox)
    reader, writer = os.pipe()
    os.close(reader)

    with os.fdopen(writer, "w") as closed_pipe:
        failed = subprocess.run(
            [*install.command, "rotate", "checkout"],
            env=install.environment,
            cwd=install.directory,
            stdout=closed_pipe,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert failed.returncode == 1
    assert failed.stderr.endswith("(Broken pipe), so the new token was deleted.\n")
    assert list(sandbox.tokens.values()) == [old]

    output = install.run_command("rotate", "checkout")
    assert output == list_active_secrets(sandbox)[1] + "\n"
    assert not any(
        output[8:-1].encode() in file.read_bytes() for file in install.data_directory.glob("*.*")
    )


def test_rotate_finish_and_undo_resolve_token_by_name(connected, token, run_rotate):
    secret = run_rotate("checkout").strip()
    assert list_active_secrets(connected) == [token.remote.secret, secret]
    assert find_token("checkout").predecessor == token
    with pytest.raises(errors.AlreadyRotatingError):
        run_rotate("checkout")

    assert run_rotate("checkout", "--finish") == run_rotate("checkout", "--finish") == ""
    assert list_active_secrets(connected) == [secret]
    with pytest.raises(errors.RollbackTooLateError):
        run_rotate("checkout", "--undo")

    run_rotate("checkout")
    assert run_rotate("checkout", "--undo") == run_rotate("checkout", "--undo") == ""
    assert [remote.secret for remote in connected.tokens.values()] == [secret]
    with pytest.raises(errors.NotRotatingError):
        run_rotate("checkout", "--finish")


def test_rotate_leaked_replaces_token(connected, token, run_rotate):
    secret = run_rotate("checkout", "--leaked").strip()

    assert [remote.secret for remote in connected.tokens.values()] == [secret]


def test_rotate_leaked_reports_uncontained_leak(connected, token, run_rotate):
    connected.stop()

    with pytest.raises(
        errors.LeakNotContainedError, match=r"could not be reached\. checkout .* may still work"
    ):
        run_rotate("checkout", "--leaked")


def test_rotate_leaked_resumes_by_name_after_old_token_deleted(
    connected, token, fill_slots, run_rotate
):
    fill_slots()
    connected.faults.return_error("POST", "/v1/api-tokens", times=1)
    with pytest.raises(TokendeckError):
        run_rotate("checkout", "--leaked")

    assert (
        connected.authenticate_token(run_rotate("checkout", "--leaked").strip()).name == "checkout"
    )


def test_rotate_leaked_rejects_ambiguous_name(connected, token, rotation, run_rotate):
    with pytest.raises(errors.AmbiguousLeakError):
        run_rotate("checkout", "--leaked")

    secret = run_rotate(rotation.new.nodaro_id, "--leaked").strip()

    assert list_active_secrets(connected) == [token.remote.secret, secret]
    run_rotate("checkout", "--finish")
    assert list_active_secrets(connected) == [secret]


def test_rotate_keeps_unconfirmed_secret_shown_to_admin(connected, token, actor, run_rotate):
    rotation = services.start_rotation(token=token, actor=actor)
    secret = reveal_successor(rotation=rotation, actor=actor)

    with pytest.raises(errors.AlreadyRotatingError, match=r"by admin@example\.com"):
        run_rotate("checkout")
    with pytest.raises(errors.SecretNotDeliveredError):
        run_rotate("checkout", "--finish")

    assert list_active_secrets(connected) == [token.remote.secret, secret]


def test_rotate_finish_rejects_long_reason_before_disabling(token, rotation, run_rotate):
    with pytest.raises(ReasonTooLongError):
        run_rotate("checkout", "--finish", "--reason", "x" * 501)

    assert token.remote.is_active


def test_rotate_finish_names_unmigrated_callers_unless_forced(
    connected, token, rotation, traffic, run_rotate
):
    traffic.send_requests(token, address="10.0.0.7", client="cron")
    traffic.flush_and_ingest()

    with pytest.raises(errors.CallersNotMigratedError, match=r"10\.0\.0\.7 \(cron\)"):
        run_rotate("checkout", "--finish")
    assert token.remote.is_active

    run_rotate("checkout", "--finish", "--force")
    assert [remote.secret for remote in connected.tokens.values()] == [rotation.secret]


def test_rotate_finish_rejects_wider_successor_even_if_forced(
    connected, token, rotation, run_rotate
):
    connected.update_token(token.remote, rate_limit=5)

    with pytest.raises(errors.WiderAccessError):
        run_rotate("checkout", "--finish", "--force")

    assert token.remote.is_active
