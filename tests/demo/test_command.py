"""`tokendeck demo` as a real process."""

import re
import signal
import socket

import pytest
import requests
from playwright.sync_api import expect

from tests.installation import has_exited
from tests.waiting import wait_until


@pytest.fixture
def temporary_directory(empty_install):
    """The parent of the demo's temporary data directory."""
    directory = empty_install.directory / "temporary"
    directory.mkdir()
    empty_install.environment["TMPDIR"] = str(directory)
    return directory


def find_link(demo, label):
    return re.search(rf"{label}:\s+(\S+)", demo.output)[1]


@pytest.fixture
def real_settings(empty_install):
    """Settings that would break the demo or create a file, if the demo read them."""
    home = empty_install.directory
    (home / ".env").write_text(f"TOKENDECK_DATA_DIR={home}/env\nTOKENDECK_MAX_SIZE_MB=wrong\n")
    empty_install.environment |= {
        "DATABASE_URL": f"sqlite:///{home}/real.sqlite3",
        "TOKENDECK_PUBLIC_URL": "https://tokens.example.com",
        "TOKENDECK_SECRET_KEY_FILE": str(home / "missing"),
        "XDG_DATA_HOME": str(home / "default"),
    }


def check_support_access(demo):
    with requests.Session() as session:
        page = session.get(find_link(demo, "As support"), timeout=60)
    assert "Sample data" in page.text
    assert "support@example.com" in page.text
    assert {cookie.name[:15] for cookie in session.cookies} == {"tokendeck_demo_"}


def raise_limit_as_admin(demo, install, page):
    def count_429s():
        return install.count_rows("traffic_request", "cause = 'token_budget'")

    historical_count = count_429s()
    page.goto(find_link(demo, "Dashboard"))
    expect(page.locator("#verdict")).to_contain_text("checkout was rate limited")
    wait_until(lambda: count_429s() > historical_count, timeout_seconds=70)

    page.get_by_role("button", name="Raise the limit").click()
    form = page.get_by_role("form", name="Limit of checkout")
    form.locator("[name=limit]").fill("120")
    form.get_by_role("button", name="Save").click()

    gauge = page.get_by_role("row", name="checkout").locator(".reading")
    expect(gauge).to_contain_text(re.compile(r"(3[1-9]|[4-9]\d) / 120"), timeout=70_000)
    rate_limited_count, logged_count = count_429s(), install.count_rows("traffic_request")
    wait_until(lambda: install.count_rows("traffic_request") > logged_count + 5)
    assert count_429s() == rate_limited_count
    assert "No gateway was running" not in page.content()


def test_demo_limit_increase_stops_429s_and_ignores_real_settings(
    empty_install, temporary_directory, real_settings, page
):
    """Cover the whole scenario in one test, because start-up takes seconds."""
    demo = empty_install.start_server(command="demo")
    [empty_install.data_directory] = temporary_directory.iterdir()

    raise_limit_as_admin(demo, empty_install, page)
    check_support_access(demo)
    children = demo.process.children()
    demo.process.send_signal(signal.SIGINT)

    assert demo.process.wait(60) == 0
    wait_until(lambda: all(map(has_exited, children)))
    assert list(temporary_directory.iterdir()) == []
    remaining_names = {
        path.name for path in empty_install.directory.iterdir() if path.suffix != ".log"
    }
    assert remaining_names == {".env", "temporary"}
    assert "Traceback" not in demo.output


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGHUP])
def test_demo_deletes_data_on_signal(empty_install, temporary_directory, stop_signal):
    demo = empty_install.start_server(command="demo")

    demo.process.send_signal(stop_signal)

    demo.process.wait(60)
    assert list(temporary_directory.iterdir()) == []
    assert "Traceback" not in demo.output


def test_demo_reports_option_for_port_in_use(empty_install, temporary_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        line = empty_install.run_failing_command(
            "demo", "--port", 0, "--gateway-port", listener.getsockname()[1]
        )

    assert "--gateway-port" in line
    assert list(temporary_directory.iterdir()) == []
