"""`tokendeck rotate`, killed after Nodaro applies a request and before it responds."""

import subprocess

import pytest


@pytest.mark.soak  # Each case waits for the killed process's leases to expire.
@pytest.mark.parametrize(
    ("flags", "method", "earlier_calls"),
    [
        ([], "POST", 0),
        ([], "PATCH", 0),
        (["--leaked"], "PATCH", 0),
        (["--leaked"], "PATCH", 1),
    ],
)
def test_rotate_resumes_after_sigkill(install, sandbox, flags, method, earlier_calls):
    scope = [sandbox.workflows[0].id]
    old = sandbox.add_token("checkout", 77, scope)
    install.connect_account(sandbox)
    fault = sandbox.faults.hold_response(method, "/v1/api-tokens*", after=earlier_calls, times=1)
    command = [*install.command, "rotate", "checkout", *flags]

    with subprocess.Popen(command, env=install.environment, cwd=install.directory) as process:
        assert fault.reached.wait(120)
        process.kill()
    fault.clear()
    secret = install.run_command("rotate", "checkout", *flags).strip()

    *other_tokens, new = sandbox.tokens.values()
    assert (new.secret, new.name, new.rate_limit) == (secret, "checkout", 77)
    assert list(new.workflow_ids) == scope
    assert (other_tokens, old.is_active) == (([], False) if flags else ([old], True))
    assert install.count_rows("audit_entry", "actor_kind = 'nodaro'") == 0
