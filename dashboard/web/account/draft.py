"""The state of an unfinished connection setup, stored in the admin's session."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

import msgspec
from django.utils import timezone

from dashboard.account.credentials import GoogleAuthRequest
from dashboard.account.discovery import list_connection_risks
from dashboard.core import clock
from dashboard.nodaro.auth import SignInMethods
from dashboard.nodaro.instance import NodaroInstance
from dashboard.web.access import AuthenticatedRequest

SESSION_KEY = "connection_draft"
# Creating a draft requires a recent sign-in. Google's callback is a GET and relies on that check.
DRAFT_TTL = timedelta(minutes=30)


@dataclass
class ConnectionDraft:
    instance: NodaroInstance
    methods: SignInMethods | None = None
    confirmed: bool = False
    google: GoogleAuthRequest = field(default_factory=GoogleAuthRequest)
    id: str = field(default_factory=secrets.token_urlsafe)
    started_at: datetime = field(default_factory=timezone.now)

    @classmethod
    def load_from_session(cls, request: AuthenticatedRequest) -> Self | None:
        if SESSION_KEY not in request.session:
            return None
        draft = msgspec.convert(request.session[SESSION_KEY], cls)
        # A form in an older tab must not send a password to a URL that it did not display.
        if request.method == "POST" and request.POST.get("draft") != draft.id:
            return None
        return draft if clock.is_recent(draft.started_at, DRAFT_TTL) else None

    def save_to_session(self, request: AuthenticatedRequest) -> None:
        request.session[SESSION_KEY] = msgspec.to_builtins(self)

    @staticmethod
    def delete_from_session(request: AuthenticatedRequest) -> None:
        request.session.pop(SESSION_KEY, None)

    @property
    def next_step(self) -> str:
        if self.methods is None:
            return "account:supabase"
        if not self.confirmed and list_connection_risks(self.instance):
            return "account:confirm"
        return "account:sign_in"
