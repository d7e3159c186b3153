from django.apps import AppConfig


class UsersConfig(AppConfig):
    name = "dashboard.users"
    label = "people"  # Stored in table names and migration records.

    def ready(self) -> None:
        from dashboard.users import signals  # noqa: F401 (imported to register the receivers)
