from django.apps import AppConfig


class CoreConfig(AppConfig):
    name = "dashboard.core"
    label = "storage"  # Stored in table names and in the migration history.
