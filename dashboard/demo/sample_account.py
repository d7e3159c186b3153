"""The sample account: a shop whose sale has just overloaded its checkout token."""

import math

from dashboard.demo.clients import (
    ImageClient,
    SampleClient,
    SchemaReadClient,
    StatusPollClient,
    WebhookClient,
    WorkflowRunClient,
)
from dashboard.demo.sandbox.state import SandboxState

# Times are minutes since the demo started, so the past is negative.
HOUR_MINUTES = 60
DAY_MINUTES = 24 * HOUR_MINUTES
FIRST_MINUTE = -7 * DAY_MINUTES

NEWSLETTER_MINUTE = -5 * DAY_MINUTES - 3 * HOUR_MINUTES
PREVIEW_SALE_MINUTE = -2 * DAY_MINUTES - 5 * HOUR_MINUTES
EARLIER_SPIKE_RATES = {NEWSLETTER_MINUTE: 18, PREVIEW_SALE_MINUTE: 27}
SPIKE_MINUTES = 20
SALE_MINUTE = -13  # Checkout's window is then nearly full, so a visitor sees 429s immediately.
SALE_RAMP_MINUTES = 7


def _build_minute_range(start_hours: int, duration_minutes: int) -> range:
    return range(start_hours * HOUR_MINUTES, start_hours * HOUR_MINUTES + duration_minutes)


OUT_OF_CREDITS_MINUTES = _build_minute_range(-77, 14)
OUTAGE_MINUTES = _build_minute_range(-22, 9)


def compute_load_factor(minute: float) -> float:
    """Return the relative load: about 1 at the demo's start, the peak of a week that ramps up.

    Each historical request adds to the demo's start-up time, so the earlier days have little load.
    """
    trend = 0.12 + 0.88 * 2 ** min(minute / DAY_MINUTES, 0)
    time_of_day = 0.6 + 0.4 * math.cos(math.tau * minute / DAY_MINUTES)
    noise = 1 + 0.15 * math.sin(minute / 37)
    return trend * time_of_day * noise


def compute_order_rate(minute: float) -> float:
    baseline_rate = 1.2 * compute_load_factor(minute)
    if minute > SALE_MINUTE:
        return baseline_rate + 69 * min((minute - SALE_MINUTE) / SALE_RAMP_MINUTES, 1) ** 2
    for start, rate in EARLIER_SPIKE_RATES.items():
        if start <= minute < start + SPIKE_MINUTES:
            return rate
    return baseline_rate


def compute_browsing_rate(minute: float) -> float:
    """Return the rate of page views, which rises in the outage as visitors reload."""
    return 8 if minute in OUTAGE_MINUTES else 4.2 * compute_load_factor(minute)


def compute_image_rate(minute: float) -> float:
    """Return the rate of a design tool, whose one large batch uses up the credits."""
    is_batch = OUT_OF_CREDITS_MINUTES.start - 10 <= minute < OUT_OF_CREDITS_MINUTES.stop + 5
    return 5 if is_batch else 0.1 * compute_load_factor(minute)


def compute_support_rate(minute: float) -> float:
    return 2 * compute_load_factor(minute)


def compute_catalog_rate(minute: float) -> float:
    """Return the rate of a nightly batch job, which also runs for the sale."""
    return (
        14
        if minute > -14 or 11 * HOUR_MINUTES <= minute % DAY_MINUTES < 11 * HOUR_MINUTES + 10
        else 0
    )


def compute_campaign_rate(minute: float) -> float:
    """Return the rate of bursts that exceed one window's budget, which smoothing can absorb."""
    return 30 if minute > -20 and minute % 2 == 0 else 0


def compute_report_rate(minute: float) -> float:
    return 2 if minute > -2 * HOUR_MINUTES else 0.1 * compute_load_factor(minute)


def compute_stock_update_rate(minute: float) -> float:
    """Return a rate that occasionally exceeds the webhook limit of 10 requests/min."""
    return (
        15
        if minute % (26 * HOUR_MINUTES) in (26 * HOUR_MINUTES - 13, 26 * HOUR_MINUTES - 12)
        else 0.03
    )


def compute_polling_rate(minute: float) -> float:
    """Return a rate that is reported as a client issue: over one poll every two seconds."""
    return 45 if minute > -2 else 0


def create_sample_account(nodaro: SandboxState, started_at: float) -> list[SampleClient]:
    """Create the workflows and tokens as of a week before `started_at`. Return their clients."""

    def subtract_days(days: float) -> float:
        return started_at - days * DAY_MINUTES * 60

    nodaro.workflows.clear()
    card, video, photos, summary, reply, banner = (
        nodaro.add_workflow(name, credits=cost, created_at=subtract_days(400 - cost))
        for name, cost in {
            "Gift card artwork": 2,
            "Thank-you video": 12,
            "Product photos": 4,
            "Sales summary": 1,
            "Reply draft": 1,
            "Back-in-stock banner": 3,
        }.items()
    )
    checkout = nodaro.add_token("checkout", 10, [card.id, video.id], created_at=subtract_days(380))
    catalog_sync = nodaro.add_token("catalog-sync", 60, [photos.id], created_at=subtract_days(86))
    bot = nodaro.add_token("support-bot", 30, [reply.id], created_at=subtract_days(80))
    mailer = nodaro.add_token("mailer", 20, [banner.id], created_at=subtract_days(77))
    reporting = nodaro.add_token("reports", 30, [summary.id], created_at=subtract_days(74))
    studio = nodaro.add_token("design-studio", 30, created_at=subtract_days(72))
    nodaro.add_token("old-zapier", 30, created_at=subtract_days(71), last_used_at=subtract_days(65))

    return [
        WorkflowRunClient(
            name="n8n",
            address="10.0.4.7",
            token=checkout,
            workflow=card,
            request_rate=lambda minute: 0.8 * compute_order_rate(minute),
        ),
        WorkflowRunClient(
            name="storefront/4.2",
            address="10.0.4.21",
            token=checkout,
            workflow=video,
            request_rate=lambda minute: 0.2 * compute_order_rate(minute),
            failure_rate=0.07,
            redeploy_delay_seconds=75,
        ),
        SchemaReadClient(
            name="storefront/4.2",
            address="10.0.4.21",
            token=checkout,
            workflow=card,
            request_rate=compute_browsing_rate,
            redeploy_delay_seconds=75,
        ),
        StatusPollClient(
            name="storefront/4.2",
            address="10.0.4.21",
            token=checkout,
            workflow=video,
            run=nodaro.add_run(workflow=video, at=started_at - 180, seconds=3600, trigger="manual"),
            request_rate=compute_polling_rate,
            redeploy_delay_seconds=75,
        ),
        WorkflowRunClient(
            name="python-requests/2.32",
            address="10.0.6.3",
            token=catalog_sync,
            workflow=photos,
            request_rate=compute_catalog_rate,
        ),
        WorkflowRunClient(
            name="helpdesk/1.8",
            address="10.0.5.12",
            token=bot,
            workflow=reply,
            request_rate=compute_support_rate,
        ),
        WorkflowRunClient(
            name="mailer/3.1",
            address="10.0.8.4",
            token=mailer,
            workflow=banner,
            request_rate=compute_campaign_rate,
            is_smoothed=True,
        ),
        WorkflowRunClient(
            name="cron",
            address="10.0.9.1",
            token=reporting,
            workflow=summary,
            request_rate=compute_report_rate,
            uses_gateway=False,
        ),
        ImageClient(
            name="studio/1.4", address="10.0.3.9", token=studio, request_rate=compute_image_rate
        ),
        WebhookClient(
            name="warehouse/2.0",
            address="10.0.7.2",
            webhook=nodaro.add_webhook(banner),
            request_rate=compute_stock_update_rate,
        ),
    ]


def create_sample_invitations(nodaro: SandboxState, started_at: float) -> None:
    """Create one organization well below its invitation cap, and one close to it."""
    batch_sizes_by_age_hours = {
        "Acme": {70: 45, 21: 120, 3: 30},
        "Globex": {18: 200, 6: 200, 1: 25},
    }
    for name, batches in batch_sizes_by_age_hours.items():
        organization = nodaro.add_organization(name)
        for hours, size in batches.items():
            sent_at = started_at - hours * HOUR_MINUTES * 60
            for invitation in nodaro.add_invitations(organization, size, at=sent_at)[::3]:
                invitation.accepted_at = sent_at + 1800
