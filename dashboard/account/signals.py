"""The signal that triggers the first sync of Nodaro's data after sign-in."""

from django.dispatch import Signal

connected = Signal()
