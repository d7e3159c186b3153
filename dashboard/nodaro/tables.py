"""Reader for the whitespace-separated tables in `data/`."""

from pathlib import Path

_DATA_DIRECTORY = Path(__file__).with_name("data")


def read_table(file_name: str) -> list[list[str]]:
    """Return the fields of each line, except blank lines and `#` comments."""
    lines = (_DATA_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()
    return [line.split() for line in lines if line and not line.startswith("#")]
