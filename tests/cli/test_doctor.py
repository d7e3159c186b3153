import json
import platform
from importlib.metadata import version


def test_doctor_not_connected_exits_with_status_1(install):
    process = install.run_unchecked("doctor")

    assert (process.returncode, process.stderr) == (1, "")
    assert "Failed   Sign-in: Tokendeck is not connected to Nodaro." in process.stdout
    assert "Fix: Connect on the Connection page" in process.stdout


def test_doctor_json_with_skipped_checks_exits_with_status_0(install, sandbox):
    install.connect_account(sandbox)

    process = install.run_unchecked("doctor", "--json")

    report = json.loads(process.stdout)
    assert (process.returncode, process.stderr) == (0, "")
    assert report["version"] == version("tokendeck")
    assert report["python"] == platform.python_version()
    assert report["database"] in ("sqlite", "postgresql")
    assert report["checks"][1] == {
        "name": "tokens",
        "status": "passed",
        "code": "tokens_readable",
        "params": {"token_count": 0},
        "message": "The token list is readable. Tokens: 0.",
        "fix": None,
    }
    assert report["checks"][-1]["code"] == "gateway_url_missing"
