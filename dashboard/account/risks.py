"""Risks that an admin must accept before a credential is sent to a Nodaro instance."""

from dataclasses import dataclass
from enum import StrEnum, auto

from django.utils.translation import gettext_lazy as _


class ConnectionRiskKind(StrEnum):
    UNENCRYPTED = auto()
    API_URL_CHANGED = auto()
    SUPABASE_URL_CHANGED = auto()


_MESSAGES = {
    ConnectionRiskKind.UNENCRYPTED: _(
        "%(address)s is not encrypted, so anyone on the network path can read the account’s login."
    ),
    ConnectionRiskKind.API_URL_CHANGED: _(
        "The gateway will send its clients’ requests and tokens to %(new)s, not %(old)s."
    ),
    ConnectionRiskKind.SUPABASE_URL_CHANGED: _("Sign-in will go to %(new)s, not %(old)s."),
}


@dataclass(frozen=True)
class ConnectionRisk:
    kind: ConnectionRiskKind
    url: str
    previous_url: str = ""

    def __str__(self) -> str:
        params = {"address": self.url, "new": self.url, "old": self.previous_url}
        return str(_MESSAGES[self.kind]) % params
