"""The Nodaro API client, authenticated with the account's login."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypedDict, Unpack

import msgspec
import requests

from dashboard.nodaro.errors import NodaroHttpError, PaginationLimitError, SignInUnavailableError
from dashboard.nodaro.instance import NodaroInstance
from dashboard.nodaro.pagination import limit_pages
from dashboard.nodaro.schemas import (
    CreatedToken,
    DeleteResponse,
    InvitationState,
    NodaroInvitation,
    NodaroProfile,
    NodaroToken,
    NodaroWorkflow,
    ResponseEnvelope,
)
from dashboard.nodaro.transport import (
    MAX_RESPONSE_BYTES,
    QueryParams,
    decode_response,
    send_http_request,
)

INVITATIONS_PAGE_SIZE = 100


class TokenChanges(TypedDict, total=False):
    name: str
    rate_limit: int
    workflow_ids: list[str]
    is_active: bool
    workspace_id: str | None


class AccessTokenProvider(Protocol):
    def __call__(self, *, rejected: str | None = None) -> str:
        """Return the login's JWT, different from `rejected` if possible."""


@dataclass
class NodaroApi:
    """An API client whose methods raise `NodaroError` on failure."""

    instance: NodaroInstance
    account_id: str
    access_token: AccessTokenProvider

    def get_profile(self) -> NodaroProfile:
        return self.send_request("GET", "/v1/me", ResponseEnvelope[NodaroProfile]).data

    def list_tokens(self) -> list[NodaroToken]:
        return self.send_request("GET", "/v1/api-tokens", ResponseEnvelope[list[NodaroToken]]).data

    def create_token(
        self, *, name: str, rate_limit: int, workflow_ids: Sequence[str]
    ) -> CreatedToken:
        body = {"name": name, "rateLimit": rate_limit, "workflowIds": list(workflow_ids)}
        return self.send_request(
            "POST", "/v1/api-tokens", ResponseEnvelope[CreatedToken], body=body
        ).data

    def update_token(self, token_id: str, **changes: Unpack[TokenChanges]) -> NodaroToken:
        """Send only `changes`. Nodaro ignores unknown fields, so callers must check the result."""
        if not changes:
            raise ValueError("An update needs at least one change.")
        json_names = dict(
            zip(NodaroToken.__struct_fields__, NodaroToken.__struct_encode_fields__, strict=True)
        )
        body = {json_names[field]: value for field, value in changes.items()}
        return self.send_request(
            "PATCH", f"/v1/api-tokens/{token_id}", ResponseEnvelope[NodaroToken], body=body
        ).data

    def delete_token(self, token_id: str) -> None:
        self.send_request("DELETE", f"/v1/api-tokens/{token_id}", DeleteResponse)

    def list_workflows(self) -> list[NodaroWorkflow]:
        """Return up to 500 top-level workflows. Absence from the list does not prove deletion."""
        query = {"limit": 500}
        return self.send_request(
            "GET", "/v1/workflows", ResponseEnvelope[list[NodaroWorkflow]], query=query
        ).data

    def list_invitations(
        self, organization_id: str, state: InvitationState
    ) -> list[NodaroInvitation]:
        path = f"/v1/orgs/{organization_id}/invitations"
        query: dict[str, str | int] = {"status": state, "limit": INVITATIONS_PAGE_SIZE}
        invitations: dict[str, NodaroInvitation] = {}
        seen_cursors: set[str] = set()
        total_bytes = 0
        for _ in limit_pages():
            page = self.send_request(
                "GET", path, ResponseEnvelope[list[NodaroInvitation]], query=query
            )
            total_bytes += len(msgspec.json.encode(page))
            if total_bytes > MAX_RESPONSE_BYTES:
                raise PaginationLimitError
            invitations |= {invitation.id: invitation for invitation in page.data}
            if not page.next_cursor or page.next_cursor in seen_cursors:
                break
            seen_cursors.add(page.next_cursor)
            query["cursor"] = page.next_cursor
        return list(invitations.values())

    def select_own_rows[T](self, table: str, response_type: type[T], *, query: QueryParams) -> T:
        """Select through Supabase, filtered by account because a platform admin sees all rows."""
        request = partial(
            send_http_request,
            "GET",
            f"{self.instance.supabase_url}/rest/v1/{table}",
            query={**query, "user_id": f"eq.{self.account_id}"},
            anon_key=self.instance.anon_key,
        )
        return decode_response(self._send_authenticated(request), response_type)

    def send_request[T](
        self,
        method: str,
        path: str,
        response_type: type[T],
        *,
        query: QueryParams | None = None,
        body: Mapping[str, object] | None = None,
    ) -> T:
        request = partial(
            send_http_request, method, self.instance.api_url + path, query=query, body=body
        )
        try:
            return decode_response(self._send_authenticated(request), response_type)
        except NodaroHttpError as error:
            # Nodaro rejects even a fresh JWT while it cannot reach its own sign-in service.
            if error.status == 401:
                raise SignInUnavailableError from error
            raise

    def _send_authenticated(self, request: Callable[..., requests.Response]) -> requests.Response:
        jwt = self.access_token()
        try:
            return request(bearer=jwt)
        except NodaroHttpError as error:
            if error.status != 401:
                raise
        # A 401 has no side effects, so this is the only failure that is safe to retry.
        return request(bearer=self.access_token(rejected=jwt))
