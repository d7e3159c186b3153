"""The inspection checks, run against a page with one violation of each kind."""

from tests.web.inspection import (
    INSPECTION_SCRIPT,
    find_axe_violations,
    find_keyboard_violations,
    find_mobile_layout_violations,
    find_overflow_violations,
)

INACCESSIBLE_PAGE_HTML = """<!doctype html><html lang="en"><title>Broken</title>
<main><h1>Broken</h1>
<p style="color: #ccc; width: 400px">Faint and wide</p>
<div class="card" style="width: 9px"><table class="table"><tr><td>Overflow</table></div>
<button style="outline: 0">No outline</button>
<button tabindex="-1">Skipped</button>
<button onkeydown="return false">Trap</button></main>"""


def test_inspection_detects_each_violation_kind(page):
    page.set_content(INACCESSIBLE_PAGE_HTML)
    page.evaluate(INSPECTION_SCRIPT)

    assert [violation.split()[0] for violation in find_axe_violations(page)] == ["color-contrast"]
    assert find_mobile_layout_violations(page) == ["408 px wide on a phone"]
    assert find_overflow_violations(page) == ["table is wider than its card"]
    assert find_keyboard_violations(page) == [
        'Tab does not reach <button tabindex="-1">Skipped</button>',
        "Tab does not reach <button>Sentinel</button>",
        'no focus indicator on <button style="outline: 0">No outline</button>',
    ]
