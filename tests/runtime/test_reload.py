"""SIGHUP to a running `serve`."""

import os
import pty
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

from tests.installation import PROJECT_ROOT, has_exited
from tests.runtime.reloading import list_reload_results, reload_server
from tests.waiting import wait_until

MIGRATION_TEMPLATE = """
import time
from django.db import migrations

class Migration(migrations.Migration):
    dependencies = [("invites", "{previous_name}")]
    operations = [migrations.{operation}]
"""


class Checkout:
    """A copy of the code that a test can upgrade."""

    def __init__(self, directory):
        for name in ("dashboard", "templates", "static"):
            shutil.copytree(PROJECT_ROOT / name, directory / name)
        self.command = [sys.executable, shutil.copy(PROJECT_ROOT / "manage.py", directory)]
        self._package = directory / "dashboard"

    @contextmanager
    def append_code(self, module_path, code):
        path = self._package / module_path
        original_code = path.read_text()
        path.write_text(f"{original_code}\n{code}\n")
        yield
        path.write_text(original_code)

    def write_migration(self, operation):
        directory = self._package / "invites/migrations"
        previous_name = max(path.stem for path in directory.glob("0*.py"))
        (directory / "9000_upgrade.py").write_text(
            MIGRATION_TEMPLATE.format(previous_name=previous_name, operation=operation)
        )


@pytest.fixture
def checkout(install, tmp_path):
    checkout = Checkout(tmp_path / "checkout")
    install.command = checkout.command
    return checkout


@pytest.fixture
def token(install, sandbox):
    token = sandbox.add_token("checkout")
    install.connect_account(sandbox)
    return token


def get_status_code(url, **options):
    return requests.get(url, timeout=60, **options).status_code


def get_jobs_holders(install):
    return install.execute_sql("SELECT holder FROM storage_lease WHERE name = 'jobs'")


@pytest.mark.postgresql
def test_reload_migrates_and_applies_new_code_and_env_file(install, checkout, token):
    env_file = install.directory / ".env"
    env_file.write_text("TOKENDECK_PUBLIC_URL=http://old.example.com\n")
    server = install.start_server()
    old_web = server.find_child_process(server.url)
    old_holders = wait_until(lambda: get_jobs_holders(install))
    idle_client = requests.Session()
    idle_client.get(f"{server.url}/healthz", timeout=60)

    env_file.write_text("TOKENDECK_PUBLIC_URL=http://new.example.com\n")
    checkout.write_migration('RunSQL("CREATE TABLE upgrade_marker (id integer)")')
    with checkout.append_code("gateway/app.py", 'HEALTH_PATHS |= {"/added"}'):
        assert reload_server(server).startswith("Reload complete")

    wait_until(lambda: get_jobs_holders(install) not in ([], old_holders), timeout_seconds=10)
    assert install.count_rows("upgrade_marker") == 0
    assert get_status_code(f"{server.gateway_url}/added") == 200
    assert get_status_code(server.url, headers={"Host": "old.example.com"}) == 400
    host_header = {"Host": "new.example.com"}
    assert get_status_code(server.url, headers=host_header, allow_redirects=False) == 302

    assert not has_exited(old_web), "The idle connection must stay open."
    assert idle_client.get(f"{server.url}/healthz", timeout=60).headers["Connection"] == "close"
    wait_until(lambda: has_exited(old_web))

    assert get_status_code(f"{server.gateway_url}/v1/me", headers=token.headers) == 200
    assert server.stop() == 0
    assert install.count_rows("traffic_request") == 1
    assert "Traceback" not in server.output


def test_failed_reloads_keep_old_processes_and_log_cause(install, checkout, token):
    server = install.start_server()
    old_processes = set(server.process.children())

    def assert_reload_fails(process_name, cause):
        assert f"the new {process_name} process ended (1)" in reload_server(server)
        assert cause in server.output
        wait_until(lambda: set(server.process.children()) == old_processes)
        assert get_status_code(f"{server.gateway_url}/readyz") == 200

    with checkout.append_code("runtime/web_process.py", "run_web_process = None"):
        assert_reload_fails("web", "'NoneType' object is not callable")
    assert install.count_rows("traffic_gateway", "NOT stopped") == 1

    checkout.write_migration('RunSQL("CREATE TABLE upgrade_marker (id integer)")')
    with checkout.append_code("web/health.py", "import missing_dependency"):
        assert_reload_fails("migration", "No module named 'missing_dependency'")
    assert install.count_rows("django_migrations", "name = '9000_upgrade'") == 0

    checkout.write_migration('RunSQL("DROP TABLE missing_table")')
    assert_reload_fails("migration", "missing_table")

    (install.directory / ".env").write_text("TOKENDECK_PUBLIC_URL=invalid\n")
    assert_reload_fails("migration", "TOKENDECK_PUBLIC_URL")
    # A restart uses the settings of the last successful start, not the invalid file.
    server.find_child_process(server.gateway_url).kill()
    assert get_status_code(f"{server.gateway_url}/v1/me", headers=token.headers) == 200


def test_hanging_migration_is_stopped_after_reload_timeout(install, checkout):
    server = install.start_server("--reload-timeout", "3", "--only", "gateway")
    old_processes = server.process.children()
    checkout.write_migration("RunPython(lambda *_: time.sleep(600))")

    assert "migration process exceeded --reload-timeout (3 s)" in reload_server(server)

    wait_until(lambda: server.process.children() == old_processes)
    assert get_status_code(f"{server.gateway_url}/healthz") == 200


@pytest.mark.soak  # The timeout must leave the migration enough time on a busy machine.
def test_hanging_server_is_stopped_after_reload_timeout(install, checkout):
    server = install.start_server("--reload-timeout", "30", "--only", "gateway")
    old_processes = server.process.children()

    with checkout.append_code(
        "gateway/server.py", "import time; serve = lambda *_: time.sleep(600)"
    ):
        assert "gateway process exceeded --reload-timeout (30 s)" in reload_server(server)

    wait_until(lambda: server.process.children() == old_processes)
    assert get_status_code(f"{server.gateway_url}/healthz") == 200


def test_sighups_during_reload_cause_one_more_reload(install):
    server = install.start_server("--only", "gateway")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloading." in server.output)

    for _ in range(3):
        server.process.send_signal(signal.SIGHUP)

    wait_until(lambda: len(list_reload_results(server)) == 2, timeout_seconds=120)
    wait_until(lambda: len(server.process.children()) == 1)
    assert server.output.count("Reloading.") == server.output.count("Reload complete") == 2


def test_killed_draining_process_is_logged_and_not_restarted(install):
    server = install.start_server("--only", "gateway")
    old_gateway = server.find_child_process(server.gateway_url)
    with requests.Session() as idle_client:
        idle_client.get(f"{server.gateway_url}/healthz", timeout=60)
        reload_server(server)
        old_gateway.kill()
        wait_until(lambda: "A retired gateway process ended (-9)." in server.output)

    assert get_status_code(f"{server.gateway_url}/healthz") == 200
    assert len(server.process.children()) == 1


def test_sigterm_during_drain_and_reload_finishes_requests_and_stops_all(install, sandbox, token):
    server = install.start_server("--only", "gateway")
    held_response = sandbox.faults.hold_response("GET", "/v1/me")
    with ThreadPoolExecutor() as pool, requests.Session() as idle_client:
        idle_client.get(f"{server.gateway_url}/healthz", timeout=60)
        status = pool.submit(get_status_code, f"{server.gateway_url}/v1/me", headers=token.headers)
        assert held_response.reached.wait(30)
        reload_server(server)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(server.process.children()) == 3)
        children = server.process.children()

        server.process.terminate()
        wait_until(lambda: sum(map(has_exited, children)) == 2)
        held_response.clear()

        assert server.process.wait(30) == 0
    assert status.result() == 200
    assert all(map(has_exited, children))
    assert install.count_rows("traffic_gateway", "NOT stopped") == 0


@pytest.mark.parametrize("launcher", [[], ["nohup"]], ids=["foreground", "nohup"])
def test_closed_terminal_stops_server_unless_under_nohup(install, launcher):
    controller, terminal = pty.openpty()
    log = install.directory / "serve.log"
    arguments = ["serve", "--only", "gateway", "--gateway-port", "0"]
    with log.open("w") as output:
        process = psutil.Popen(
            ["setsid", "--ctty", *launcher, *install.command, *arguments],
            env=install.environment,
            cwd=install.directory,
            stdin=terminal,
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(process.children, timeout_seconds=90)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "Reload complete" in log.read_text(), timeout_seconds=120)

        os.close(controller)

        if launcher:
            wait_until(lambda: log.read_text().count("Reload complete") == 2, timeout_seconds=120)
        else:
            assert process.wait(60) == 0
    finally:
        os.close(terminal)
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        process.wait(60)
