"""Checks that the catalogues translate every marked string and keep its placeholders."""

import re
import shutil
import subprocess
import sys

import polib
import pytest

from tests.installation import PROJECT_ROOT

LOCALES = ["pt_BR", "ko"]
PLACEHOLDER_OR_TAG = re.compile(r"%\(\w+\)[\d.]*\w|%%|<[^>]+>")

requires_gettext = pytest.mark.skipif(not shutil.which("xgettext"), reason="Needs GNU gettext.")


def load_catalogue(locale, root=PROJECT_ROOT):
    return polib.pofile(root / "dashboard/locale" / locale / "LC_MESSAGES/django.po")


def get_message_keys(entries):
    return {(entry.msgctxt, entry.msgid, entry.msgid_plural) for entry in entries}


@requires_gettext
def test_catalogues_match_source_strings(tmp_path):
    for directory in ("dashboard", "templates"):
        shutil.copytree(PROJECT_ROOT / directory, tmp_path / directory)
    manage = shutil.copy(PROJECT_ROOT / "manage.py", tmp_path)
    command = [sys.executable, manage, "makemessages", "--locale=ko", "--no-obsolete"]
    subprocess.run(command, cwd=tmp_path, check=True)

    for locale in LOCALES:
        assert get_message_keys(load_catalogue(locale)) == get_message_keys(
            load_catalogue("ko", tmp_path)
        ), "Run make translations."


@pytest.mark.parametrize("locale", LOCALES)
def test_every_string_is_translated(locale):
    assert [entry.msgid for entry in load_catalogue(locale) if not entry.translated()] == []


@pytest.mark.parametrize("locale", LOCALES)
def test_translation_keeps_placeholders_and_markup(locale):
    def find_placeholders(text):
        return set(PLACEHOLDER_OR_TAG.findall(text))

    for entry in load_catalogue(locale):
        *singular, plural = list(entry.msgstr_plural.values()) or [entry.msgstr]
        expected = find_placeholders(entry.msgid_plural or entry.msgid)
        assert find_placeholders(plural) == expected, entry.msgid
        assert all(find_placeholders(text) <= expected for text in singular), entry.msgid
