"""Supabase logins: JWTs, refresh token chains and the browser cookie."""

import base64
import json
import secrets
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dashboard.demo.sandbox.records import SandboxUser, generate_id

PROJECT_REF = "sandbox"
JWT_TTL_SECONDS = 3600
JWT_CACHE_SECONDS = 300


def encode_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def make_jwt(**claims: object) -> str:
    """Build a JWT with a random signature. The sandbox looks JWTs up instead of verifying them."""
    parts = [b'{"alg":"HS256","typ":"JWT"}', json.dumps(claims).encode(), secrets.token_bytes(32)]
    return ".".join(map(encode_base64url, parts))


@dataclass
class SandboxLogin:
    user: SandboxUser
    id: str = field(default_factory=generate_id)
    refresh_tokens: list[str] = field(default_factory=list)
    # Once set, the error code that every refresh returns.
    end_reason: str | None = None


@dataclass
class SandboxJwt:
    login: SandboxLogin
    expires_at: float
    trusted_until: float = 0


@dataclass
class SandboxGoogleFlow:
    redirect_to: str
    challenge: str
    started_at: float
    user: SandboxUser | None = None


class SandboxRefreshError(Exception):
    """A failed refresh. The argument is Supabase's error code."""


class SandboxLoginStore:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.all: list[SandboxLogin] = []
        self.jwts: dict[str, SandboxJwt] = {}
        self.google_flows: dict[str, SandboxGoogleFlow] = {}

    @property
    def live(self) -> list[SandboxLogin]:
        return [login for login in self.all if not login.end_reason]

    def start_login(self, user: SandboxUser) -> dict[str, Any]:
        login = SandboxLogin(user, refresh_tokens=[secrets.token_urlsafe(12)])
        self.all.append(login)
        return self._issue_tokens(login)

    def refresh_login(self, refresh_token: str) -> dict[str, Any]:
        login = next(
            (candidate for candidate in self.all if refresh_token in candidate.refresh_tokens), None
        )
        if login is None:
            raise SandboxRefreshError("refresh_token_not_found")
        if refresh_token not in login.refresh_tokens[-2:]:
            login.end_reason = login.end_reason or "refresh_token_already_used"
        if login.end_reason:
            raise SandboxRefreshError(login.end_reason)
        if refresh_token == login.refresh_tokens[-1]:
            login.refresh_tokens.append(secrets.token_urlsafe(12))
        return self._issue_tokens(login)

    def find_unexpired_login(self, access_token: str) -> SandboxLogin | None:
        """Validate `access_token` as PostgREST does, ignoring whether the login has ended."""
        jwt = self.jwts.get(access_token)
        return jwt.login if jwt and self.clock() < jwt.expires_at else None

    def verify_access_token(self, access_token: str) -> SandboxUser | None:
        """Validate `access_token` as Nodaro does, caching a success for five minutes."""
        jwt = self.jwts.get(access_token)
        if jwt is None:
            return None
        if self.clock() >= jwt.trusted_until:
            if jwt.login.end_reason or not self.find_unexpired_login(access_token):
                return None
            jwt.trusted_until = self.clock() + JWT_CACHE_SECONDS
        return jwt.login.user

    def expire_jwts(self) -> None:
        """Invalidate every issued JWT immediately. Refresh tokens remain valid."""
        self.jwts.clear()

    def end_all(self) -> None:
        """Simulate Nodaro's Sign out button, followed by the expiry of every JWT."""
        for login in self.live:
            login.end_reason = "refresh_token_not_found"
        self.expire_jwts()

    def create_cookies(self, user: SandboxUser, *, chunk_size: int = 3180) -> dict[str, str]:
        """Start a login and return its browser cookies, split into chunks of `chunk_size`."""
        name = f"sb-{PROJECT_REF}-auth-token"
        value = "base64-" + encode_base64url(json.dumps(self.start_login(user)).encode())
        if len(value) <= chunk_size:
            return {name: value}
        chunks = textwrap.wrap(value, chunk_size, break_on_hyphens=False)
        return {f"{name}.{index}": chunk for index, chunk in enumerate(chunks)}

    def _issue_tokens(self, login: SandboxLogin) -> dict[str, Any]:
        user, expires_at = login.user, int(self.clock()) + JWT_TTL_SECONDS
        access_token = make_jwt(
            sub=user.id, email=user.email, role="authenticated", session_id=login.id, exp=expires_at
        )
        self.jwts[access_token] = SandboxJwt(login, expires_at)
        return {
            "access_token": access_token,
            "token_type": "bearer",
            "expires_in": JWT_TTL_SECONDS,
            "expires_at": expires_at,
            "refresh_token": login.refresh_tokens[-1],
            "user": {"id": user.id, "email": user.email},
        }
