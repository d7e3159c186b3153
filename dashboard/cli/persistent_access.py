"""The persistent access options of `tokendeck rotate`. All output goes to standard error."""

from argparse import ArgumentParser, _MutuallyExclusiveGroup
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.management.base import OutputWrapper
from django.utils.translation import gettext as _

from dashboard.audit.actors import Actor
from dashboard.cli.errors import UsageError
from dashboard.core import times
from dashboard.rotation.access_audit_actions import AccessAction
from dashboard.rotation.models import Rotation
from dashboard.rotation.persistent_access import formatting, services
from dashboard.rotation.persistent_access.errors import AccessNotRemovedError
from dashboard.rotation.persistent_access.inventory import AccessInventory, fetch_inventory
from dashboard.rotation.persistent_access.queries import find_leak, get_current_review


def add_access_arguments(parser: ArgumentParser, mode: _MutuallyExclusiveGroup) -> None:
    mode.add_argument(
        "--list-access", action="store_true", help="after a leak, list webhooks, triggers and apps"
    )
    mode.add_argument("--remove-access", nargs="+", metavar="KIND:ID", help="remove listed items")
    mode.add_argument(
        "--review-access", action="store_true", help="keep the other items, and close the leak"
    )
    parser.add_argument(
        "--accept-unchecked",
        action="store_true",
        help="with --review-access, accept lists that could not be checked",
    )


def run_access_mode(
    token: str, options: Mapping[str, Any], stderr: OutputWrapper, actor: Actor, reason: str
) -> bool:
    """Run the mode that `options` selects, and return False if it selects none of these."""
    if options["accept_unchecked"] and not options["review_access"]:
        raise UsageError(command="rotate", detail="--accept-unchecked requires --review-access")
    if not (options["list_access"] or options["remove_access"] or options["review_access"]):
        return False
    console = AccessConsole(find_leak(token), stderr, actor, reason)
    if options["remove_access"]:
        console.remove_items(options["remove_access"])
    elif options["review_access"]:
        console.record_review(accept_unchecked=options["accept_unchecked"])
    else:
        console.list_items()
    return True


@dataclass
class AccessConsole:
    rotation: Rotation
    stderr: OutputWrapper
    actor: Actor
    reason: str

    def list_if_unreviewed(self) -> None:
        services.waive_review_if_scoped(rotation=self.rotation)
        if not get_current_review(self.rotation):
            self.list_items()

    def list_items(self) -> None:
        services.waive_review_if_scoped(rotation=self.rotation)
        review = get_current_review(self.rotation)
        if review and review.action == AccessAction.WAIVE:
            self._write_line(_("No review needed: the token was always scoped."))
        else:
            self._write_line(formatting.format_scope_history(self.rotation.old))
        self._print_inventory()
        if not review:
            message = _(
                "The leak stays open until you run `tokendeck rotate %(token)s --review-access`. "
                "Remove items first with --remove-access."
            )
            self._write_line(message % {"token": self.rotation.old.nodaro_id})

    def remove_items(self, keys: Sequence[str]) -> None:
        results = services.remove_access(
            rotation=self.rotation, keys=keys, actor=self.actor, reason=self.reason
        )
        for result in results:
            self._write_line(f"{result.key}  {formatting.format_removal(result)}")
        if count := sum(not result.is_absent for result in results):
            raise AccessNotRemovedError(count=count)

    def record_review(self, *, accept_unchecked: bool) -> None:
        services.record_review(
            rotation=self.rotation,
            seen_keys=self._print_inventory().items,
            accept_unchecked=accept_unchecked,
            actor=self.actor,
            reason=self.reason,
        )
        self._write_line(_("Review recorded. The items above are kept."))

    def _print_inventory(self) -> AccessInventory:
        inventory = fetch_inventory()
        self._write_line(_("Persistent access after the leak of %s:") % self.rotation.old.label)
        for listing in formatting.format_inventory(inventory, self.rotation.old):
            self._write_line(listing.title)
            for row in listing.rows:
                item = row.item
                facts = [item.name, item.detail, times.format_timestamp(item.created_at)]
                facts += [row.age_label, "" if item.is_active else _("Disabled")]
                self._write_line(f"  {item.key}  {' · '.join(filter(None, facts))}")
                if row.secret_warning:
                    self._write_line(f"    {row.secret_warning}")
            if listing.gap or not listing.rows:
                self._write_line(f"  {listing.gap or _('None found.')}")
        self._write_line(str(formatting.UNLISTED_ACCESS_NOTE))
        return inventory

    def _write_line(self, text: str) -> None:
        self.stderr.write(text, style_func=str)
