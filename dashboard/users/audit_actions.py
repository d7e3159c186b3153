"""Audit actions for user management and authentication."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from dashboard.audit.actions import AuditAction
from dashboard.audit.actors import Actor
from dashboard.audit.services import record_audit_entry
from dashboard.core.errors import TokendeckError
from dashboard.users.models import Role, User


class UserAction(AuditAction):
    ADD = "person.add", _("Added user")
    CHANGE_ROLE = "person.role", _("Changed role")
    REMOVE = "person.remove", _("Removed user")
    CREATE_LINK = "person.link", _("Created a sign-in link")
    USE_LINK = "person.use_link", _("Used a sign-in link")
    CHANGE_PASSWORD = "person.password", _("Changed password")
    SIGN_IN = "person.sign_in", _("Signed in")
    ENABLE_TWO_FACTOR = "person.two_step_on", _("Enabled two-factor authentication")
    DISABLE_TWO_FACTOR = "person.two_step_off", _("Disabled two-factor authentication")
    REGENERATE_RECOVERY_CODES = "person.new_recovery_codes", _("Regenerated recovery codes")
    USE_RECOVERY_CODE = "person.use_recovery_code", _("Used a recovery code")
    REQUIRE_TWO_FACTOR = "person.require_two_step", _("Required two-factor authentication")
    MAKE_TWO_FACTOR_OPTIONAL = "person.waive_two_step", _("Made two-factor authentication optional")

    def format_value(self, value: Any) -> str:
        return str(Role(value).label) if value in Role.values else super().format_value(value)


def record_user_action(
    user: User,
    action: UserAction,
    *,
    actor: Actor | None = None,
    old: str | None = None,
    new: str | None = None,
    failure: TokendeckError | None = None,
) -> None:
    """Record an audit entry whose subject is `user`. `actor` defaults to that user."""
    record_audit_entry(
        actor=actor or Actor.from_user(user),
        action=action,
        subject_id=f"person:{user.pk}",
        subject_label=user.email,
        old=old,
        new=new,
        failure=failure,
    )
