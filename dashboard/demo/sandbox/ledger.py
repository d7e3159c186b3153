"""The sandbox's credit balance, its history and the jobs that spend it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dashboard.demo.sandbox.records import SandboxJob, SandboxUser, generate_id

DEFAULT_BALANCE = 1_000_000_000


@dataclass(kw_only=True)
class SandboxCreditEntry:
    id: str = field(default_factory=generate_id)
    at: float
    kind: str
    amount: int
    balance_after: int
    job: SandboxJob | None

    def get_charge(self, now: float) -> int | None:
        """Return the cost of a usage entry, which changes when its job ends."""
        if self.kind != "usage" or self.job is None:
            return None
        return self.job.charged_credits if now >= self.job.ends_at else self.job.held_credits


class SandboxLedger:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.balance = DEFAULT_BALANCE
        self.entries: list[SandboxCreditEntry] = []
        self.jobs: dict[str, SandboxJob] = {}

    def purchase_credits(self, amount: int) -> None:
        self._add_entry("purchase", amount)

    def add_job(self, user: SandboxUser, amount: int | None = None, **fields: Any) -> SandboxJob:
        """Add a job that holds `amount` credits, which the balance excludes from now on."""
        job = SandboxJob(
            user=user,
            created_at=self.clock(),
            held_credits=amount,
            charged_credits=amount,
            **fields,
        )
        self.jobs[job.id] = job
        if amount:
            self._add_entry("usage", -amount, job)
        return job

    def complete_job(self, job: SandboxJob, *, unused_credits: int = 0) -> None:
        job.ends_at = self.clock()
        if unused_credits and job.held_credits:
            job.charged_credits = job.held_credits - unused_credits
            self._add_entry("refund", unused_credits, job)

    def cancel_job(self, job: SandboxJob) -> None:
        """Cancel `job` and release its hold, which writes no history entry."""
        job.ends_at, job.outcome, job.charged_credits = self.clock(), "cancelled", 0
        self.balance += job.held_credits or 0

    def _add_entry(self, kind: str, amount: int, job: SandboxJob | None = None) -> None:
        self.balance += amount
        self.entries.append(
            SandboxCreditEntry(
                at=self.clock(), kind=kind, amount=amount, balance_after=self.balance, job=job
            )
        )
