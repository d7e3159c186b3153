from django.apps import AppConfig


class DiagnosticsConfig(AppConfig):
    name = "dashboard.diagnostics"
    label = "habits"  # Stored in table names and migration records.
