"""The supervisor of the web and gateway processes: restarts, reloads and shutdown."""

import json
import logging
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from dashboard.gateway.transport.reloadable_server import RETIRE_TIMEOUT_SECONDS
from dashboard.runtime.child_process import ChildProcess
from dashboard.runtime.environment import inherited_variables
from dashboard.runtime.listeners import Listener
from dashboard.runtime.signals import SignalMonitor

logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)  # The log is the only report of a reload's result.

POLL_INTERVAL_SECONDS = 0.05
RESTART_DELAY_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class ReloadOptions:
    timeout_seconds: int
    default_settings: dict[str, str]
    """Values for the settings that neither the environment nor `.env` has."""


@dataclass(kw_only=True)
class _Reload:
    """A reload in progress: first `migration`, then `servers`, with the environment it reports."""

    options: ReloadOptions
    migration: ChildProcess
    started_at: float = field(default_factory=time.monotonic)
    environment: dict[str, str] = field(default_factory=dict)
    servers: dict[str, ChildProcess] = field(default_factory=dict)

    @property
    def processes(self) -> list[ChildProcess]:
        return list(self.servers.values()) or [self.migration]


class Supervisor:
    """Runs each server in a child process. Without `reload_options`, SIGHUP stops it.

    The sockets stay open here, so new connections wait in the backlog between two processes.
    """

    def __init__(
        self, listeners: dict[str, Listener], reload_options: ReloadOptions | None = None
    ) -> None:
        self.has_attempted_reload = False
        self._listeners = listeners
        self._reload_options = reload_options
        self._environment = dict(os.environ)
        self._servers: dict[str, ChildProcess] = {}
        self._restart_times = dict.fromkeys(listeners, 0.0)
        self._reload: _Reload | None = None
        self._exiting: list[ChildProcess] = []

    def run_servers(self) -> None:
        """Serve until a stop signal arrives, and wait for every child process to exit."""
        signals = SignalMonitor(can_reload=self._reload_options is not None)
        try:
            while not signals.should_stop():
                self._restart_exited_servers()
                self._reap_exiting_processes()
                if self._reload:
                    self._advance_reload(self._reload)
                elif signals.is_reload_requested and self._reload_options:
                    signals.is_reload_requested = False
                    self._start_reload(self._reload_options)
                time.sleep(POLL_INTERVAL_SECONDS)
        finally:
            for listener in self._listeners.values():
                listener.socket.close()
            reloading = self._reload.processes if self._reload else []
            children = [*self._servers.values(), *self._exiting, *reloading]
            for child in children:
                child.stop()
            _wait_for_exit(children)

    def run_ingest_process(self) -> None:
        """Ingest the pending batches with the code on disk and the latest settings."""
        _wait_for_exit([ChildProcess("ingest", self._environment)])

    def _start_server(self, name: str, environment: dict[str, str]) -> ChildProcess:
        return ChildProcess(name, environment, listener=self._listeners[name].socket)

    def _restart_exited_servers(self) -> None:
        for name in self._listeners:
            if server := self._servers.get(name):
                if (exit_code := server.poll_exit_code()) is not None:
                    logger.error("The %s process ended (%s); restarting it.", name, exit_code)
                    del self._servers[name]
                    self._restart_times[name] = time.monotonic() + RESTART_DELAY_SECONDS
            elif time.monotonic() >= self._restart_times[name]:
                self._restart_times[name] = time.monotonic() + RESTART_DELAY_SECONDS
                try:
                    self._servers[name] = self._start_server(name, self._environment)
                except OSError as error:
                    logger.error("The %s process cannot be started: %s.", name, error)
                else:
                    self._servers[name].activate()

    def _reap_exiting_processes(self) -> None:
        for child in self._exiting.copy():
            if (exit_code := child.poll_exit_code()) is not None:
                self._exiting.remove(child)
                if exit_code:
                    logger.error("A retired %s process ended (%s).", child.name, exit_code)

    def _start_reload(self, options: ReloadOptions) -> None:
        logger.info("Reloading.")
        self.has_attempted_reload = True
        parameters = {
            "server_names": list(self._listeners),
            "default_settings": options.default_settings,
        }
        try:
            migration = ChildProcess(
                "migration", inherited_variables, arguments=[json.dumps(parameters)]
            )
        except OSError as error:
            self._abort_reload(f"the migration process cannot be started: {error}")
        else:
            self._reload = _Reload(options=options, migration=migration)

    def _advance_reload(self, reload: _Reload) -> None:
        for child in reload.processes:
            exit_code = child.poll_exit_code()
            if child is reload.migration and exit_code == 0 and child.read_ready_message():
                self._start_new_servers(reload)
                return
            if exit_code is not None:
                self._abort_reload(f"the new {child.name} process ended ({exit_code})")
                return
        pending = [
            child
            for child in reload.processes
            if child is reload.migration or child.read_ready_message() is None
        ]
        timeout_seconds = reload.options.timeout_seconds
        if not pending:
            self._complete_reload(reload)
        elif time.monotonic() - reload.started_at >= timeout_seconds:
            self._abort_reload(
                f"the new {pending[0].name} process exceeded --reload-timeout ({timeout_seconds} s)"
            )

    def _start_new_servers(self, reload: _Reload) -> None:
        reload.environment = reload.migration.read_ready_message() or {}
        try:
            for name in self._listeners:
                reload.servers[name] = self._start_server(name, reload.environment)
        except OSError as error:
            self._abort_reload(f"the new {name} process cannot be started: {error}")

    def _complete_reload(self, reload: _Reload) -> None:
        for server in reload.servers.values():
            server.activate()
        for server in self._servers.values():
            server.retire(timeout_seconds=RETIRE_TIMEOUT_SECONDS)
            self._exiting.append(server)
        self._servers, self._environment, self._reload = reload.servers, reload.environment, None
        logger.info("Reload complete. The old processes are finishing their requests.")

    def _abort_reload(self, reason: str) -> None:
        logger.error("Reload failed: %s. The old processes keep serving.", reason)
        for child in self._reload.processes if self._reload else []:
            if child.poll_exit_code() is None:
                child.stop()
                self._exiting.append(child)
        self._reload = None


def _wait_for_exit(children: Iterable[ChildProcess]) -> None:
    for child in children:
        while child.poll_exit_code() is None:
            time.sleep(POLL_INTERVAL_SECONDS)
