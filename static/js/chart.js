// <data-chart> draws the JSON inside it with uPlot. dashboard/web/charts.py describes that JSON.

import { buildPlotOptions, formatDateTime, formatNumber, getThemeColor, stackSeries } from "./chart-plot.js";

const formatIsoTime = (seconds) => new Date(seconds * 1000).toISOString().replace(/\.\d+/, "");

class DataChart extends HTMLElement {
  connectedCallback() {
    this.container = this.querySelector(".chart-plot");
    this.readout = this.querySelector(".chart-tooltip");
    this.table = this.querySelector("details");
    this.listenerController = new AbortController();
    const draw = () => this.draw();
    const options = { signal: this.listenerController.signal };
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw, options);
    this.table.addEventListener("toggle", () => this.renderTable(), options);
    new MutationObserver(draw).observe(this.querySelector("script"), {
      characterData: true,
      subtree: true,
    });
    new ResizeObserver(draw).observe(this.container);
    draw();
  }

  disconnectedCallback() {
    this.listenerController.abort();
    this.layoutKey = null;
    this.plot?.destroy();
  }

  draw() {
    if (!this.isConnected) return;
    this.spec = JSON.parse(this.querySelector("script").textContent);
    const { x, ceiling } = this.spec;
    this.maxY = ceiling ?? Infinity;
    this.step = x.length > 1 ? x[1] - x[0] : 1;
    // A time is where its bucket starts; a plain number is its middle.
    this.xOffset = this.spec.is_time ? 0 : this.step / 2;
    const stackedSeries = stackSeries(this.spec);
    const data = [x, ...stackedSeries.map(({ values }) => values)];
    // Reusing the plot for new data preserves a hover or a drag in progress.
    const layoutKey = JSON.stringify([
      this.container.clientWidth,
      getThemeColor("text"),
      stackedSeries.map(({ label }) => label),
    ]);
    if (layoutKey === this.layoutKey) return this.plot.setData(data);
    this.layoutKey = layoutKey;
    this.plot?.destroy();
    this.plot = new uPlot(buildPlotOptions(this, stackedSeries), data, this.container);
    if (this.table.open) this.renderTable();
  }

  zoom(from, to) {
    const { url, start, end } = this.spec.zoom;
    const zoomUrl = new URL(url, location.href);
    zoomUrl.searchParams.set(start, formatIsoTime(from));
    zoomUrl.searchParams.set(end, formatIsoTime(to));
    location.assign(zoomUrl);
  }

  // Returns a bucket's formatted x value, series values and marker labels.
  describeBucket(index) {
    const { x, series, markers, is_time } = this.spec;
    const isInBucket = ({ at }) => at >= x[index] && at < x[index] + this.step;
    return {
      xLabel: is_time ? formatDateTime(x[index]) : formatNumber(x[index]),
      values: series.map(({ values }) => formatNumber(values[index])),
      notes: markers.filter(isInBucket).map(({ label }) => label),
    };
  }

  updateTooltip({ cursor, posToVal, over }) {
    const { x, series } = this.spec;
    const index = Math.floor((posToVal(cursor.left, "x") + this.xOffset - x[0]) / this.step);
    this.readout.hidden = cursor.left < 0 || !(index in x);
    if (this.readout.hidden) return;
    const { xLabel, values, notes } = this.describeBucket(index);
    const lines = series.map(({ label }, seriesIndex) => `${label}: ${values[seriesIndex]}`);
    this.readout.textContent = [xLabel, ...lines, ...notes].join("\n");
    const isOnRight = cursor.left > over.clientWidth / 2;
    const left = over.offsetLeft + cursor.left;
    this.readout.style.left = isOnRight ? "" : `${left + 12}px`;
    this.readout.style.right = isOnRight ? `${this.container.clientWidth - left + 12}px` : "";
  }

  renderTable() {
    const body = this.querySelector("tbody");
    body.replaceChildren();
    for (const index of this.spec.x.keys()) {
      const { xLabel, values, notes } = this.describeBucket(index);
      const row = body.insertRow();
      row.append(Object.assign(document.createElement("th"), { scope: "row", textContent: xLabel }));
      for (const text of [...values, notes.join("; ")]) row.insertCell().textContent = text;
    }
  }
}

customElements.define("data-chart", DataChart);
