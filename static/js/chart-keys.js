// Keyboard control of a chart: arrow keys move the cursor, Shift extends the selection, Enter zooms.

import { announce } from "./announce.js";

const INDEX_OFFSETS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

// The indexes of the focused bar and of the selection's anchor.
let barIndex, anchorIndex;

function getSelectedRange({ spec, step }) {
  return [spec.x[Math.min(anchorIndex, barIndex)], spec.x[Math.max(anchorIndex, barIndex)] + step];
}

function showSelection(chart) {
  const { plot, spec, step, xOffset } = chart;
  const toPixel = (position) => plot.valToPos(position - xOffset, "x");
  const [left, right] = getSelectedRange(chart).map(toPixel);
  plot.setCursor({ left: toPixel(spec.x[barIndex] + step / 2), top: 0 });
  plot.setSelect({ left, width: right - left, top: 0, height: plot.over.clientHeight }, false);
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (!target.matches(".chart-plot") || event.altKey || event.metaKey) return;
  const chart = target.closest("data-chart");
  const last = chart.spec.x.length - 1;
  if (key in INDEX_OFFSETS) {
    event.preventDefault();
    barIndex = Math.max(0, Math.min((barIndex ?? last + 1) + INDEX_OFFSETS[key], last));
    if (!event.shiftKey || !chart.spec.zoom || anchorIndex === undefined) anchorIndex = barIndex;
    showSelection(chart);
    announce(chart.readout);
  } else if (key === "Enter" && chart.spec.zoom && barIndex !== undefined) {
    chart.zoom(...getSelectedRange(chart));
  }
});

document.addEventListener("focusout", ({ target }) => {
  if (!target.matches(".chart-plot") || barIndex === undefined) return;
  const { plot } = target.closest("data-chart");
  barIndex = anchorIndex = undefined;
  plot.setCursor({ left: -1, top: -1 });
  plot.setSelect({ width: 0 }, false);
});
