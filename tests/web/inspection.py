"""Checks for every page: axe rules, keyboard access and mobile layout."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from axe_playwright_python.base import AXE_SCRIPT

INSPECTION_SCRIPT = (
    f"window.loadAxe = () => {{{AXE_SCRIPT}\n}};" + Path(__file__).with_suffix(".js").read_text()
)
DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1440, "height": 900}, {"width": 360, "height": 740}
# The only axe rules that depend on the theme or the viewport width.
COLOR_AND_LAYOUT_RULES = [
    "color-contrast",
    "link-in-text-block",
    "scrollable-region-focusable",
    "target-size",
]
# A date input has one tab stop per segment.
MAX_TAB_PRESSES_PER_CONTROL = 10


def find_axe_violations(page, **options):
    return page.evaluate("options => inspection.findAxeViolations(options)", options)


def find_color_and_layout_violations(page):
    return find_axe_violations(page, runOnly=COLOR_AND_LAYOUT_RULES)


def find_keyboard_violations(page):
    """Tab through the open dialog or menu, or else `main`, until no new control is reached."""
    unreached_count, stalled_presses = page.evaluate("inspection.startTabbing()"), 0
    while unreached_count and stalled_presses < MAX_TAB_PRESSES_PER_CONTROL:
        for _ in range(unreached_count):
            page.keyboard.press("Tab")
        previous_count, unreached_count = (
            unreached_count,
            page.evaluate("inspection.unreached.size"),
        )
        stalled_presses = (
            stalled_presses + unreached_count if unreached_count == previous_count else 0
        )
    return page.evaluate("inspection.stopTabbing()")


def find_overflow_violations(page):
    return page.evaluate("inspection.findTableOverflows()")


def find_mobile_layout_violations(page):
    original_viewport = page.viewport_size
    page.set_viewport_size(PHONE_VIEWPORT)
    violations = page.evaluate("inspection.findViewportOverflows()")
    page.set_viewport_size(original_viewport)
    return [f"{violation} on a phone" for violation in violations]


@dataclass(frozen=True)
class BrowserProfile:
    """A browser configuration. Every profile runs the overflow checks and one other check."""

    language: str
    color_scheme: str
    viewport: dict
    find_profile_violations: Callable

    def find_violations(self, page):
        page.evaluate("inspection.expandDisclosures()")
        return (
            self.find_profile_violations(page)
            + find_overflow_violations(page)
            + find_mobile_layout_violations(page)
        )


BROWSER_PROFILES = [
    BrowserProfile("en", "light", DESKTOP_VIEWPORT, find_axe_violations),
    BrowserProfile("pt-BR", "dark", PHONE_VIEWPORT, find_color_and_layout_violations),
    BrowserProfile("ko", "light", PHONE_VIEWPORT, find_keyboard_violations),
]
