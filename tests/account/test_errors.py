import pytest

from dashboard.account.errors import NODARO_ERROR_MESSAGES, NodaroCallError, convert_nodaro_errors
from dashboard.nodaro import errors


def test_every_nodaro_error_code_has_unique_message():
    codes = {
        error_class.code for error_class in vars(errors).values() if hasattr(error_class, "code")
    }
    assert len(codes) > 5
    assert codes <= NODARO_ERROR_MESSAGES.keys()
    assert len(set(map(str, NODARO_ERROR_MESSAGES.values()))) == len(NODARO_ERROR_MESSAGES)


def test_unknown_error_message_is_sanitized():
    error = errors.NodaroHttpError(400, "new_rule", "Not\n\x1b[31mtoday")
    message = str(NodaroCallError.from_nodaro_error(error))
    assert message == "Nodaro rejected the request: Not [31mtoday"


def test_server_error_message_omits_detail():
    error = errors.NodaroHttpError(500, "internal_error", "relation does not exist")
    assert (
        str(NodaroCallError.from_nodaro_error(error))
        == "Nodaro returned a server error (HTTP 500)."
    )


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (errors.NoResponseError(), ("no_answer", None, "")),
        (errors.UnexpectedResponseError(502), ("not_nodaro", 502, "")),
        (errors.NodaroHttpError(404, "not_found", "No\ntoken"), ("not_found", 404, "No token")),
    ],
)
def test_nodaro_error_is_converted_with_reason_status_and_detail(error, expected):
    with pytest.raises(NodaroCallError) as raised, convert_nodaro_errors():
        raise error
    assert (raised.value.reason, raised.value.status, raised.value.detail) == expected
    assert raised.value.__cause__ is error
