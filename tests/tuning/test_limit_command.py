from tests.waiting import wait_until


def test_limit_command_sets_limit_or_prints_error(install, sandbox):
    remote = sandbox.add_token("checkout")
    install.connect_account(sandbox)

    output = install.run_command("limit", "checkout", "６０", "--reason", "Launch")
    assert "is 60/min" in output
    assert "whole number from 1 to 120" in install.run_failing_command("limit", remote.id, "-5")
    assert remote.rate_limit == 60
    condition = "action = 'token.limit' AND actor_kind = 'command' AND reason = 'Launch'"
    assert install.count_rows("audit_entry", condition) == 1


def test_overdue_raise_ends_at_next_server_start(install, sandbox):
    remote = sandbox.add_token("checkout", rate_limit=60)
    install.connect_account(sandbox)
    assert "reverts to 60 at" in install.run_command("limit", "checkout", "120", "--minutes", "30")
    assert remote.rate_limit == 120

    install.execute_sql("UPDATE tuning_temporaryraise SET ends_at = '2020-01-01 00:00:00'")
    install.start_server()
    wait_until(lambda: remote.rate_limit == 60)


def test_limit_command_reports_predecessor_limit_during_rotation(token, rotation, run_command):
    assert f"{token.label}, keeps its limit of 30" in run_command("limit", "checkout", "60")
