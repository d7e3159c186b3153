import time

from playwright.sync_api import expect

from dashboard.tokens.jobs import sync_tokens


def test_outage_start_and_end_are_announced(time_machine, connected, token, open_page_as, support):
    time_machine.move_to(time.time())
    announcer = open_page_as(support).get_by_role("log")

    connected.stop()
    sync_tokens()
    expect(announcer).to_contain_text("Nodaro could not be reached.")

    connected.start()
    time_machine.shift(10)
    sync_tokens()
    expect(announcer).to_contain_text("The warning has cleared.")
