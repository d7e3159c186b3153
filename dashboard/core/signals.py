"""Signals that any package can receive."""

from django.dispatch import Signal

clock_stepped_back = Signal()
"""Sent once per step with `step`, a positive timedelta, inside ingestion's transaction.

Receivers belong in `jobs.py`, which the process that ingests always imports.
"""
