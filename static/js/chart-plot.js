// Builds the uPlot options for a chart's axes, bars, gaps and markers.

const DAY_SECONDS = 86400;
const INTEGER_TICK_STEPS = [...Array(12).keys()].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
const {
  lang,
  dataset: { zone },
} = document.documentElement;

export const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const formatNumber = (value) => (value === null ? "–" : value.toLocaleString(lang));

function createTimeFormatter(parts) {
  const format = new Intl.DateTimeFormat(lang, { timeZone: zone, hourCycle: "h23", ...parts });
  return (seconds) => format.format(seconds * 1000);
}

const DATE = { month: "short", day: "numeric" };
const TIME = { hour: "2-digit", minute: "2-digit" };
const formatDate = createTimeFormatter(DATE);
const formatMinute = createTimeFormatter(TIME);
const formatSecond = createTimeFormatter({ ...TIME, second: "2-digit" });
export const formatDateTime = createTimeFormatter({ ...DATE, ...TIME, timeZoneName: "short" });

function formatTimeTicks(plot, ticks, axis, space, step) {
  if (step < 60) return ticks.map(formatSecond);
  return ticks.map((at) => (step >= DAY_SECONDS || formatMinute(at) === "00:00" ? formatDate(at) : formatMinute(at)));
}

// Each bar series is drawn as a running total, the tallest first, so that they look stacked.
export function stackSeries(spec) {
  let totals = spec.x.map(() => 0);
  const bars = spec.series
    .filter(({ kind }) => kind === "bars")
    .map((series) => {
      totals = totals.map((total, index) => total + series.values[index]);
      return { ...series, values: totals };
    });
  return [...bars.reverse(), ...spec.series.filter(({ kind }) => kind !== "bars")];
}

// SVG paths in a square tile, which distinguish series without colour. chart.css draws their swatches.
const TILE_SIZE = 6;
const PATTERN_PATHS = { stripes: "M-1 5l2 2M0 0l6 6M5-1l2 2", dots: "M2 3h2", lines: "M0 3.5h6" };

function createFill(tone, pattern) {
  const color = getThemeColor(`${tone}-fill`);
  if (!(pattern in PATTERN_PATHS)) return color;
  const size = Math.round(TILE_SIZE * devicePixelRatio);
  const tile = Object.assign(document.createElement("canvas"), { width: size, height: size });
  const context = tile.getContext("2d");
  context.scale(size / TILE_SIZE, size / TILE_SIZE);
  Object.assign(context, { fillStyle: color, strokeStyle: getThemeColor("surface") });
  context.lineWidth = pattern === "dots" ? 2 : 1;
  context.fillRect(0, 0, TILE_SIZE, TILE_SIZE);
  context.stroke(new Path2D(PATTERN_PATHS[pattern]));
  return context.createPattern(tile, "repeat");
}

function getSeriesStyle({ kind, tone, pattern }, spec) {
  const styles = {
    bars: {
      fill: createFill(tone, pattern),
      width: 0,
      paths: uPlot.paths.bars({ size: [0.8, 48], align: spec.is_time ? 1 : 0 }),
    },
    limit: {
      stroke: getThemeColor("muted"),
      width: 1.5,
      dash: [5, 4],
      paths: uPlot.paths.stepped({ align: 1, extend: true }),
    },
  };
  return { points: { show: false }, ...styles[kind] };
}

function drawGaps({ ctx, bbox: { left, top, width, height }, valToPos }, gaps) {
  const [area, hatching] = [new Path2D(), new Path2D()];
  for (const gap of gaps) {
    const [from, to] = gap.map((at) => valToPos(at, "x", true));
    const [start, end] = [Math.max(from, left), Math.min(to, left + width)];
    if (end > start) area.rect(start, top, end - start, height);
  }
  for (let x = left - height; x < left + width; x += 7 * devicePixelRatio) {
    hatching.addPath(new Path2D(`M${x} ${top + height}l${height} ${-height}`));
  }
  ctx.save();
  ctx.clip(area);
  Object.assign(ctx, { strokeStyle: getThemeColor("line"), lineWidth: devicePixelRatio });
  ctx.setLineDash([]);
  ctx.stroke(hatching);
  ctx.restore();
}

function drawMarkers({ ctx, bbox, valToPos }, markers) {
  const size = 4 * devicePixelRatio;
  ctx.save();
  ctx.fillStyle = getThemeColor("text");
  for (const { at } of markers) {
    const x = Math.round(valToPos(at, "x", true));
    if (x < bbox.left || x > bbox.left + bbox.width) continue;
    ctx.globalAlpha = 1;
    ctx.fill(new Path2D(`M${x - size} ${bbox.top - 1.5 * size}h${2 * size}L${x} ${bbox.top}z`));
    ctx.globalAlpha = 0.35;
    ctx.fillRect(x - devicePixelRatio / 2, bbox.top, devicePixelRatio, bbox.height);
  }
  ctx.restore();
}

// `chart` is the <data-chart>, whose data can change while the plot is reused.
export function buildPlotOptions(chart, stackedSeries) {
  const { spec, container } = chart;
  const axis = {
    stroke: getThemeColor("muted"),
    font: `11px ${getComputedStyle(chart).fontFamily}`,
    ticks: { show: false },
  };
  return {
    width: container.clientWidth,
    height: container.clientHeight,
    padding: [10, 16, 0, 0],
    legend: { show: false },
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone),
    series: [{}, ...stackedSeries.map((series) => getSeriesStyle(series, spec))],
    scales: {
      x: {
        time: spec.is_time,
        range: (plot, min, max) => [min - chart.xOffset, max - chart.xOffset + chart.step],
      },
      y: {
        range: (plot, min, max) => [0, Math.max(Math.min(max * 1.1, chart.maxY), 4)],
      },
    },
    axes: [
      {
        ...axis,
        size: 28,
        space: 64,
        grid: { show: false },
        ...(spec.is_time ? { values: formatTimeTicks } : { incrs: INTEGER_TICK_STEPS }),
      },
      {
        ...axis,
        space: 26,
        incrs: INTEGER_TICK_STEPS,
        size: (plot, labels) => 14 + 7 * (labels?.at(-1)?.length ?? 0),
        grid: { stroke: getThemeColor("line"), width: 1 },
        values: (plot, ticks) => ticks.map(formatNumber),
      },
    ],
    cursor: {
      y: false,
      points: { show: false },
      drag: { x: Boolean(spec.zoom), setScale: false, dist: 8 },
    },
    hooks: {
      drawClear: [(plot) => drawGaps(plot, chart.spec.gaps)],
      draw: [(plot) => drawMarkers(plot, chart.spec.markers)],
      setCursor: [(plot) => chart.updateTooltip(plot)],
      setSelect: [
        ({ select: { left, width }, posToVal }) =>
          width && chart.zoom(posToVal(left, "x"), posToVal(left + width, "x")),
      ],
    },
  };
}
