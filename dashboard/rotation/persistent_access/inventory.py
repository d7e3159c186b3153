"""The account's persistent access, read from Nodaro on demand and never stored."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from django.utils import timezone

from dashboard.account.client import get_connected_api
from dashboard.account.errors import NodaroCallError, sanitize_remote_text
from dashboard.audit.redaction import redact_secrets
from dashboard.nodaro.errors import NodaroError
from dashboard.nodaro.persistent_access import AccessItem, AccessKind, AccessListing, list_access
from dashboard.tokens.models import Token


class ItemAge(StrEnum):
    """When an item was created or changed, relative to the creation of the leaked token."""

    CREATED_SINCE = "created_since"
    CHANGED_SINCE = "changed_since"
    OLDER = "older"


@dataclass(frozen=True)
class AccessInventory:
    listings: list[AccessListing]
    checked_at: datetime

    @property
    def items(self) -> dict[str, AccessItem]:
        return {item.key: item for listing in self.listings for item in listing.items}

    @property
    def unchecked_kinds(self) -> list[AccessKind]:
        return [listing.kind for listing in self.listings if not listing.is_complete]

    def exclude_keys(self, keys: set[str]) -> AccessInventory:
        listings = [
            replace(listing, items=[item for item in listing.items if item.key not in keys])
            for listing in self.listings
        ]
        return replace(self, listings=listings)


def fetch_inventory() -> AccessInventory:
    """List every kind, newest item first. A failed call makes its listing incomplete."""
    checked_at = timezone.now()
    try:
        listings = list_access(get_connected_api())
    except NodaroError as error:
        listings = [AccessListing(kind=kind, error=error) for kind in AccessKind]
    return AccessInventory([_prepare_listing(listing) for listing in listings], checked_at)


def get_item_age(item: AccessItem, token: Token) -> ItemAge:
    if item.created_at >= token.created_at:
        return ItemAge.CREATED_SINCE
    if item.changed_at and item.changed_at >= token.created_at:
        return ItemAge.CHANGED_SINCE
    return ItemAge.OLDER


def convert_error(error: NodaroError) -> NodaroCallError:
    """Convert `error` with its code in place of Nodaro's message, which could quote a URL."""
    return replace(
        NodaroCallError.from_nodaro_error(error), detail=sanitize_remote_text(error.code)
    )


def _prepare_listing(listing: AccessListing) -> AccessListing:
    items = [
        replace(item, name=_sanitize_text(item.name), detail=_sanitize_text(item.detail))
        for item in sorted(listing.items, key=lambda item: item.created_at, reverse=True)
    ]
    return replace(listing, items=items)


def _sanitize_text(text: str) -> str:
    return redact_secrets(sanitize_remote_text(text))
