import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def iter_links(page):
    for target in re.findall(r"\]\((?!https?:)(.+?)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        yield page.parent / name if name else page, anchor


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_documentation_links_resolve():
    broken = [
        (page.name, target.name, anchor)
        for page in [ROOT / "README.md", *PAGES]
        for target, anchor in iter_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken == []


def test_readme_links_to_every_documentation_page():
    assert set(PAGES) <= {target for target, _ in iter_links(ROOT / "README.md")}
