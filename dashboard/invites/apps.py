from django.apps import AppConfig

from dashboard.account.signals import connected


class InvitesConfig(AppConfig):
    name = "dashboard.invites"

    def ready(self) -> None:
        from dashboard.invites.jobs import sync_invites

        connected.connect(lambda **_: sync_invites(), weak=False)
