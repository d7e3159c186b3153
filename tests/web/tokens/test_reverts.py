import pytest

from dashboard.audit.actors import SYSTEM_ACTOR
from dashboard.tokens.audit_actions import TokenAction, record_token_action
from dashboard.tokens.errors import ChangeNotAppliedError
from dashboard.tokens.models import Token
from dashboard.web.tokens.reverts import find_token_to_revert


def record_limit_change(token, old, **fields):
    return record_token_action(
        token, actor=SYSTEM_ACTOR, action=TokenAction.LIMIT, old=old, new=30, **fields
    )


@pytest.mark.parametrize("url", ["/audit/", "/tokens/{}/"])
def test_revert_is_offered_to_admin_for_applied_change_with_different_limit(
    client_as_admin, client_as_support, create_local_token, url
):
    token = create_local_token()
    record_limit_change(token, 10)
    record_limit_change(token, 20, failure=ChangeNotAppliedError())
    record_limit_change(token, 30)
    page = client_as_admin.get(url.format(token.pk)).text
    assert (page.count("Revert to"), page.count("Revert to 10")) == (1, 1)
    assert "Revert to" not in client_as_support.get(url.format(token.pk)).text


def test_revert_of_deleted_token_targets_successor(create_local_token):
    old = create_local_token(deleted_at="2027-01-01T00:00Z")
    create_local_token("unrelated")
    entry = record_limit_change(old, 10)
    assert find_token_to_revert(entry, Token.objects.all()) is None
    new = create_local_token(predecessor=old)
    assert find_token_to_revert(entry, Token.objects.all()) == new
