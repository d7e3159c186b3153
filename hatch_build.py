"""Compiles the translations during any install, so that nobody needs gettext to run Tokendeck."""

from pathlib import Path

import polib
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileCatalogues(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, list[str]]) -> None:
        for source in Path(self.root).glob("dashboard/locale/*/LC_MESSAGES/*.po"):
            polib.pofile(source).save_as_mofile(source.with_suffix(".mo"))
        build_data["artifacts"].append("/dashboard/locale/**/*.mo")
