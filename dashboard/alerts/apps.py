from django.apps import AppConfig


class AlertsConfig(AppConfig):
    name = "dashboard.alerts"

    def ready(self) -> None:
        from dashboard.alerts import receivers  # noqa: F401
