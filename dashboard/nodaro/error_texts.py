"""Names and remedies of the failures that are not rate limits, by cause and error code."""

from typing import NamedTuple


def gettext_noop(text: str) -> str:
    """Mark `text` for message extraction. It is translated when displayed."""
    return text


class ErrorText(NamedTuple):
    name: str
    remedy: str


# The empty code holds the default for its cause.
ERROR_TEXTS: dict[str, dict[str, ErrorText]] = {
    "out_of_credits": {
        "": ErrorText(
            gettext_noop("Out of credits"),
            gettext_noop("Check the balance and spending caps in Nodaro."),
        ),
        "insufficient_credits": ErrorText(
            gettext_noop("Account out of credits"),
            gettext_noop("Add credits to the Nodaro account."),
        ),
        "budget_exceeded": ErrorText(
            gettext_noop("Workspace budget spent"),
            gettext_noop("Ask an organization admin to increase the workspace’s budget."),
        ),
        "member_cap_exceeded": ErrorText(
            gettext_noop("Member’s spending cap reached"),
            gettext_noop("Ask a workspace admin to increase this member’s spending cap."),
        ),
        "user_allowance_exceeded": ErrorText(
            gettext_noop("User’s allowance spent"),
            gettext_noop("Ask the instance’s billing admin to increase this user’s allowance."),
        ),
        "external_wallet_denied": ErrorText(
            gettext_noop("External wallet declined"),
            gettext_noop("Check the external wallet’s balance and rules with its provider."),
        ),
        "instance_cap_reached": ErrorText(
            gettext_noop("Connected instance’s cap reached"),
            gettext_noop("Increase the connected instance’s spending cap in Nodaro."),
        ),
        "insufficient_app_credits": ErrorText(
            gettext_noop("Out of app credits"),
            gettext_noop("Add credits for the user who runs the app."),
        ),
    },
    "upstream_error": {
        "": ErrorText(
            gettext_noop("Nodaro server error"),
            gettext_noop(
                "The fault is at Nodaro. Back off, and check that a run did not start before "
                "resending it. If it continues, contact Nodaro."
            ),
        ),
        "uploads_busy": ErrorText(
            gettext_noop("Nodaro’s upload capacity is full"),
            gettext_noop(
                "All of Nodaro’s users share this capacity. Retry after the Retry-After delay."
            ),
        ),
        "lane_busy": ErrorText(
            gettext_noop("Account’s concurrency is full"),
            gettext_noop(
                "Send fewer concurrent requests from this account, and retry after the "
                "Retry-After delay."
            ),
        ),
    },
    "edge_error": {
        "": ErrorText(
            gettext_noop("Edge proxy error"),
            gettext_noop(
                "A proxy in front of Nodaro sent an error page. Check that Nodaro is up behind it."
            ),
        ),
    },
    "response_timeout": {
        "": ErrorText(
            gettext_noop("Response timeout"),
            gettext_noop(
                "The client disconnected before Nodaro responded. Check Nodaro’s latency and the "
                "client’s timeout. A run may have started."
            ),
        ),
    },
    "truncated_response": {
        "": ErrorText(
            gettext_noop("Truncated response"),
            gettext_noop(
                "The connection to Nodaro closed mid-response. Check the network, and check that "
                "a run did not start before resending it."
            ),
        ),
    },
    "run_failed": {
        "": ErrorText(
            gettext_noop("Failed runs"),
            gettext_noop("The runs were accepted and then failed. Read their errors in Nodaro."),
        ),
        "insufficient_credits": ErrorText(
            gettext_noop("Runs out of credits"),
            gettext_noop("Add credits to the Nodaro account, then start the failed runs again."),
        ),
        "timed_out": ErrorText(
            gettext_noop("Runs timed out"),
            gettext_noop("Find the slow node in Nodaro, or split the workflow into shorter runs."),
        ),
    },
    "high_latency": {
        "": ErrorText(
            gettext_noop("High latency"),
            gettext_noop(
                "Nodaro is responding more slowly than usual. Check the network, and increase "
                "client timeouts instead of retrying."
            ),
        ),
    },
    "limiter_down": {
        "": ErrorText(
            gettext_noop("Nodaro’s limiter is down"),
            gettext_noop("Nodaro could not check a limit. Retry later; no setting here helps."),
        ),
    },
    "dead_token": {
        "": ErrorText(
            gettext_noop("Invalid or revoked token"),
            gettext_noop(
                "The token is disabled, deleted or mistyped. Give the caller an active token."
            ),
        ),
    },
    "gateway_failure": {
        "": ErrorText(
            gettext_noop("Gateway failure"),
            gettext_noop("Not a limit. Check that Nodaro is up and that the gateway can reach it."),
        ),
    },
}
