"""Run a command with TEST_DATABASE_URL pointing at a PgBouncer in transaction mode.

Usage: pg_virtualenv python -m tests.pgbouncer COMMAND...
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.waiting import wait_until

# Round robin moves a client between server connections, which exposes any session state.
CONFIGURATION = """
[databases]
* = host={PGHOST} port={PGPORT} user={PGUSER} password={PGPASSWORD}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
max_client_conn = 500
server_idle_timeout = 10
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def run_through_pgbouncer(command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="tokendeck-pgbouncer-") as directory:
        path = Path(directory) / "pgbouncer.ini"
        path.write_text(CONFIGURATION.format(port=port, **os.environ))
        user_options = ["--user", "postgres"] if os.getuid() == 0 else []  # It rejects root.
        executable = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        with subprocess.Popen([executable, "--quiet", *user_options, path]) as pgbouncer:
            try:
                wait_until(lambda: is_listening(port), timeout_seconds=30)
                urls = {
                    "TEST_DATABASE_URL": f"postgresql://127.0.0.1:{port}/postgres",
                    "TEST_DIRECT_DATABASE_URL": "postgresql:///postgres",
                }
                return subprocess.call(command, env={**os.environ, **urls})
            finally:
                pgbouncer.kill()


if __name__ == "__main__":
    sys.exit(run_through_pgbouncer(sys.argv[1:]))
