import pytest

from dashboard.status.sources import OutageCode, SourceIndicator, SourceState, read_sources
from dashboard.tokens.jobs import sync_tokens

pytestmark = pytest.mark.usefixtures("frozen_clock")


def get_tone_and_text(indicator):
    return indicator.tone, indicator.text


def list_outage_codes():
    return [outage.code for outage in read_sources().outages]


def test_unconfigured_source_is_off_without_outage(database):
    sources = read_sources()
    assert sources.gateway_indicator == sources.nodaro_indicator == SourceIndicator(SourceState.OFF)
    assert get_tone_and_text(sources.gateway_indicator) == ("", "off")
    assert sources.outages == []


def test_fresh_source_shows_age(connected, traffic, frozen_clock):
    frozen_clock.shift(8)
    traffic.flush_and_ingest()
    assert get_tone_and_text(read_sources().nodaro_indicator) == ("good", "8 s")
    assert get_tone_and_text(read_sources().gateway_indicator) == ("good", "1 s")


def test_overdue_sync_is_stale_until_next_sync(connected, frozen_clock):
    frozen_clock.shift(600)
    [outage] = read_sources().outages
    assert outage.code == OutageCode.SYNC_LATE
    assert outage.detail == "Tokens, limits and invites were last synced 10 min ago."
    assert get_tone_and_text(read_sources().nodaro_indicator) == ("warn", "stale")
    sync_tokens()
    assert list_outage_codes() == []


def test_unreachable_outage_holds_connection_error(connected):
    connected.stop()
    sync_tokens()
    [outage] = read_sources().outages
    assert (outage.code, outage.error.reason) == (OutageCode.UNREACHABLE, "unreachable")
    assert outage.headline == str(outage.error)


def test_outage_distinguishes_delayed_log_from_stopped_gateway(
    create_local_token, traffic, frozen_clock
):
    traffic.send_requests(create_local_token())
    traffic.recorder.flush()
    frozen_clock.shift(30)
    assert list_outage_codes() == ["gateway_silent"]
    traffic.recorder.flush()
    assert list_outage_codes() == ["gateway_late"]
    traffic.flush_and_ingest()
    assert list_outage_codes() == []
