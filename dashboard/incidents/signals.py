"""Sent with `incident` and the locked `thresholds` row, inside the detection transaction.

A receiver's writes commit with the incident, and its exception rolls the incident back.
"""

from django.dispatch import Signal

incident_opened = Signal()
incident_closed = Signal()
