import uuid
from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.tokens.errors import AmbiguousTokenError, NoTokensError, TokenNotFoundError
from dashboard.tokens.flags import TokenFlag, get_token_flags
from dashboard.tokens.lookup import find_token
from dashboard.tokens.models import Token

pytestmark = pytest.mark.django_db


def create_token_row(name, prefix="ndr_0000...", **fields):
    return Token.objects.create(
        nodaro_id=str(uuid.uuid4()), name=name, prefix=prefix, rate_limit=30, **fields
    )


@pytest.mark.parametrize(
    "text", ["checkout", " Checkout\n", "ｃｈｅｃｋｏｕｔ", "ndr_5c61", "ndr_5c61...", "NDR_5C61…"]
)
def test_find_token_normalizes_name_and_prefix(text):
    create_token_row("nightly")
    expected = create_token_row("checkout", "ndr_5c61...")
    assert find_token(text) == expected


def test_find_token_lists_ids_of_ambiguous_matches():
    first, second = create_token_row("checkout"), create_token_row("checkout")
    for text in ("checkout", "ndr_0000"):
        with pytest.raises(AmbiguousTokenError) as raised:
            find_token(text)
        assert list(raised.value.labels_by_nodaro_id) == [first.nodaro_id, second.nodaro_id]
        assert f"{first.nodaro_id} = {first.label}, {second.nodaro_id} =" in str(raised.value)
    assert find_token(second.nodaro_id.upper()) == second


def test_find_token_prefers_successor_during_rotation():
    old = create_token_row("checkout", "ndr_5c61...")
    successor = create_token_row("checkout", predecessor=old)
    assert (find_token("checkout"), find_token("ndr_5c61")) == (successor, old)


def test_find_token_prefers_exact_case():
    create_token_row("Checkout")
    expected = create_token_row("checkout")
    assert find_token("checkout") == expected


def test_find_token_includes_deleted_only_on_request_and_as_fallback():
    deleted = create_token_row("checkout", deleted_at=timezone.now())
    with pytest.raises(NoTokensError):
        find_token("checkout")
    assert find_token("checkout", include_deleted=True) == deleted
    successor = create_token_row("checkout")
    assert find_token("checkout", include_deleted=True) == successor


def test_not_found_error_omits_query_and_terminal_escapes():
    create_token_row("night\x1b[2Jly")
    with pytest.raises(TokenNotFoundError) as raised:
        find_token("ndr_" + "ab" * 32)
    assert str(raised.value).endswith("The tokens are: night[2Jly (ndr_0000...).")
    assert "abab" not in str(raised.value)


def test_lineage_includes_all_branches_from_any_member():
    first = create_token_row("a")
    create_token_row("other")
    undone = create_token_row("a", predecessor=first)
    second = create_token_row("a", predecessor=first)
    lineage = [first, undone, second, create_token_row("a", predecessor=second)]
    assert [token.get_lineage() for token in lineage] == [lineage] * 4


@pytest.mark.parametrize(
    ("age_days", "idle_days", "scope", "expected_flags"),
    [
        (1, None, ["w"], []),
        (31, None, ["w"], [TokenFlag.IDLE]),
        (91, 1, ["w"], [TokenFlag.OLD]),
        (91, 31, [], [TokenFlag.OLD, TokenFlag.IDLE, TokenFlag.UNSCOPED]),
    ],
)
def test_flags_mark_old_idle_and_unscoped_tokens(age_days, idle_days, scope, expected_flags):
    now = timezone.now()
    token = Token(created_at=now - timedelta(days=age_days), workflow_ids=scope)
    last_used_at = idle_days and now - timedelta(days=idle_days)
    flags = get_token_flags(token, last_used_at=last_used_at, max_age_days=90)
    assert list(flags) == expected_flags
