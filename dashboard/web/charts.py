"""Chart specifications, which `{% chart %}` serializes for static/js/chart.js."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

type ChartPosition = datetime | float
type ChartTone = Literal["accent", "warn", "bad", "muted"]
type ChartPattern = Literal["solid", "stripes", "dots", "lines"]


@dataclass(frozen=True)
class ChartSeries:
    """One value for each x, or None where it is unknown. Several series of bars are stacked."""

    label: str
    values: Sequence[float | None]
    kind: Literal["bars", "limit"] = "bars"
    tone: ChartTone = "accent"
    pattern: ChartPattern = "solid"


@dataclass(frozen=True)
class ChartMarker:
    at: ChartPosition
    label: str


@dataclass(frozen=True)
class ChartZoom:
    """The zoom target: `url`, with the parameters named by `start` and `end` in ISO 8601."""

    url: str
    start: str
    end: str


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A chart over evenly spaced `x`: bucket start times, or numbers labelled by `x_label`."""

    title: str
    x: Sequence[ChartPosition]
    series: Sequence[ChartSeries]
    x_label: str = ""
    markers: Sequence[ChartMarker] = ()
    gaps: Sequence[tuple[ChartPosition, ChartPosition]] = ()
    zoom: ChartZoom | None = None
    ceiling: float | None = None
    """The y value at which bars are clipped. The table and the tooltip show unclipped values."""

    @property
    def is_time(self) -> bool:
        return bool(self.x) and isinstance(self.x[0], datetime)

    def to_dict(self) -> dict[str, object]:
        return {
            "is_time": self.is_time,
            "x": [_to_number(position) for position in self.x],
            "series": [vars(series) for series in self.series],
            "markers": [
                {"at": _to_number(marker.at), "label": marker.label} for marker in self.markers
            ],
            "gaps": [[_to_number(start), _to_number(end)] for start, end in self.gaps],
            "ceiling": self.ceiling,
            "zoom": asdict(self.zoom) if self.zoom else None,
        }


def _to_number(position: ChartPosition) -> float:
    return position.timestamp() if isinstance(position, datetime) else position
