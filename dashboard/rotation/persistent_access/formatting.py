"""Text about persistent access that the leak page and the command share."""

from dataclasses import dataclass

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.nodaro.persistent_access import (
    MAX_LISTED_WORKFLOWS,
    AccessItem,
    AccessKind,
    AccessListing,
    ExposedSecret,
)
from dashboard.rotation.persistent_access.inventory import (
    AccessInventory,
    ItemAge,
    convert_error,
    get_item_age,
)
from dashboard.rotation.persistent_access.queries import ScopeHistory, get_scope_history
from dashboard.rotation.persistent_access.services import RemovalOutcome, RemovalResult
from dashboard.tokens.models import Token

KIND_TITLES = {
    AccessKind.WEBHOOK_ENDPOINT: _("Webhook endpoints"),
    AccessKind.TRIGGER: _("Workflow triggers"),
    AccessKind.DEVELOPER_APP: _("Developer apps"),
    AccessKind.CONNECTED_APP: _("Connected apps"),
}
AGE_LABELS = {
    ItemAge.CREATED_SINCE: _("Created since the token"),
    ItemAge.CHANGED_SINCE: _("Changed since the token"),
    ItemAge.OLDER: _("Older than the token"),
}
SECRET_WARNINGS = {
    ExposedSecret.ENDPOINT_URL_AND_SIGNING_SECRET: _(
        "The token could have read its full URL and rotated its signing secret."
    ),
    ExposedSecret.TRIGGER_URL: _("The token could have read its secret URL, which starts runs."),
    ExposedSecret.CLIENT_SECRET: _("The token could have rotated its client secret."),
}
SCOPE_EXPLANATIONS = {
    ScopeHistory.UNSCOPED: _(
        "This token had access to the whole account. Access created with it outlives it."
    ),
    ScopeHistory.UNKNOWN: _(
        "This token was created outside Tokendeck, so it may once have had access to the whole "
        "account. Access created with it outlives it."
    ),
    ScopeHistory.ALWAYS_SCOPED: _(
        "This token was always scoped, but older Nodaro servers enforce scope only under "
        "/v1/api/. Access created with it outlives it."
    ),
}
OUTCOME_LABELS = {
    RemovalOutcome.REMOVED: _("Removed."),
    RemovalOutcome.NOT_FOUND: _("Not found at Nodaro."),
    RemovalOutcome.FAILED: _("Not removed."),
    RemovalOutcome.UNKNOWN: _("Removal not confirmed."),
    RemovalOutcome.SKIPPED: _("Not attempted, after repeated failures."),
}
UNLISTED_ACCESS_NOTE = _(
    "Not checked: workflow share links, which Nodaro does not list, and collaborators, published "
    "apps and other integrations. Triggers of sub-workflows may be missing. Check these in Nodaro."
)


@dataclass(frozen=True)
class FormattedItem:
    item: AccessItem
    age: ItemAge
    age_label: str
    secret_warning: str


@dataclass(frozen=True)
class FormattedListing:
    kind: AccessKind
    title: str
    rows: list[FormattedItem]
    gap: str
    """Why the listing is incomplete, or "" if it is complete."""


def format_inventory(inventory: AccessInventory, token: Token) -> list[FormattedListing]:
    return [
        FormattedListing(
            listing.kind,
            str(KIND_TITLES[listing.kind]),
            [_format_item(item, token) for item in listing.items],
            _format_gap(listing),
        )
        for listing in inventory.listings
    ]


def format_scope_history(token: Token) -> str:
    return str(SCOPE_EXPLANATIONS[get_scope_history(token)])


def format_removal(result: RemovalResult) -> str:
    return f"{OUTCOME_LABELS[result.outcome]} {result.error or ''}".rstrip()


def _format_item(item: AccessItem, token: Token) -> FormattedItem:
    age = get_item_age(item, token)
    warning = SECRET_WARNINGS[item.exposed_secret] if item.exposed_secret else ""
    return FormattedItem(item, age, str(AGE_LABELS[age]), str(warning))


def _format_gap(listing: AccessListing) -> str:
    sentences = []
    if listing.is_truncated:
        message = gettext("Not checked beyond the first %(count)d workflows, Nodaro’s maximum.")
        sentences.append(message % {"count": MAX_LISTED_WORKFLOWS})
    if count := listing.unchecked_workflow_count:
        sentences.append(gettext("Workflows not checked: %(count)d.") % {"count": count})
    elif listing.error:
        sentences.append(gettext("Not checked."))
    if listing.error:
        sentences.append(str(convert_error(listing.error)))
    return " ".join(sentences)
