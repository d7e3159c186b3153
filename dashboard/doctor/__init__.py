"""Read-only checks of the connection to Nodaro, and a report that is safe to publish."""
