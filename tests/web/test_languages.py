from playwright.sync_api import expect


def test_language_switch_overrides_browser_language(open_page_as, support):
    page = open_page_as(support, "/limits/", locale="pt-BR")
    expect(page.locator("html")).to_have_attribute("lang", "pt-br")
    expect(page.get_by_role("heading", level=1)).to_have_text("Limites")

    page.locator("header summary").click()
    page.get_by_role("button", name="한국어").click()

    expect(page.locator("html")).to_have_attribute("lang", "ko")
    expect(page.get_by_role("heading", level=1)).to_have_text("한도")
    assert page.url.endswith("/limits/")
