"""Lookup of rotations by token name, id or prefix. A rotation's two tokens share a name."""

from dashboard.rotation.errors import AmbiguousLeakError
from dashboard.rotation.models import Rotation
from dashboard.tokens.lookup import find_matching_tokens, find_token
from dashboard.tokens.models import Token


def find_rotation(text: str) -> Rotation | None:
    """Return the rotation in progress whose old or new token matches `text`, or None."""
    if matches := find_matching_tokens(text):
        find_token(text)  # Raises if unrelated tokens share the name.
    else:  # With no free slot, a leaked token is deleted before its successor exists.
        matches = find_matching_tokens(text, include_deleted=True)
    return Rotation.objects.in_progress().for_tokens(*matches).first()


def find_leaked_token(text: str) -> Token:
    """Return the token matching `text`. Raise `AmbiguousLeakError` if two live secrets match."""
    rotation = find_rotation(text)
    if rotation is None:
        return find_token(text)
    matches = find_matching_tokens(text)
    if not rotation.successor or rotation.successor not in matches:
        return rotation.old
    if rotation.old not in matches:
        return rotation.successor
    if rotation.is_leak:
        return rotation.old
    raise AmbiguousLeakError(old=rotation.old.prefix, new=rotation.successor.prefix)
