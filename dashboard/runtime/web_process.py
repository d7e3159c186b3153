"""The entry point of the web process: the HTTP server and the job scheduler."""

import socket
import threading

from dashboard.gateway.transport.reloadable_server import ServerLifecycle
from dashboard.runtime.scheduler import JobScheduler, discover_jobs
from dashboard.runtime.web_server import create_web_server
from dashboard.status import readiness


def run_web_process(listener: socket.socket, lifecycle: ServerLifecycle) -> None:
    server = create_web_server(lifecycle)
    scheduler = JobScheduler(discover_jobs())

    def run_jobs() -> None:
        """Release the jobs lease on retirement, without waiting for the connections to close."""
        with scheduler.run_in_background(), readiness.monitor.run_in_background():
            lifecycle.retiring.wait()

    jobs_thread = threading.Thread(target=run_jobs, daemon=True)
    jobs_thread.start()
    try:
        server.run([listener])
    finally:
        lifecycle.retiring.set()
        jobs_thread.join()
