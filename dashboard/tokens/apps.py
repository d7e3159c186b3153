from django.apps import AppConfig

from dashboard.account.signals import connected


class TokensConfig(AppConfig):
    name = "dashboard.tokens"

    def ready(self) -> None:
        from dashboard.tokens.jobs import sync_tokens_and_workflows

        connected.connect(sync_tokens_and_workflows)
