"""The actor to whom an audit entry attributes a change."""

import getpass
from dataclasses import dataclass
from typing import Literal, Self

from django.contrib.auth.base_user import AbstractBaseUser
from django.utils.translation import gettext as _


@dataclass(frozen=True)
class Actor:
    """The origin of a change. `kind` is stored in audit entries."""

    kind: Literal["person", "command", "tokendeck", "nodaro"]
    name: str = ""

    @classmethod
    def from_user(cls, user: AbstractBaseUser) -> Self:
        return cls("person", user.get_username())

    @classmethod
    def from_os_user(cls) -> Self:
        return cls("command", getpass.getuser())


SYSTEM_ACTOR = Actor("tokendeck")  # A scheduled step that a user requested earlier.
NODARO_ACTOR = Actor("nodaro")  # A change made directly at Nodaro and detected by a sync.


def format_actor(kind: str, name: str) -> str:
    match kind:
        case "command":
            return _("%(name)s, on the command line") % {"name": name}
        case "nodaro":
            return _("Found at Nodaro")
        case "tokendeck":
            return "Tokendeck"
        case _:
            return name
