// The in-page checks that inspection.py calls.

const CONTROL_SELECTOR = `a[href], button, input, select, textarea, summary, [tabindex="0"],
  :is([hx-get], [hx-post]):not(form, [hx-trigger])`;
const OVERLAY_SELECTOR = "dialog, .menu[open] .menu-panel, .limit-editor > form";
const MIN_FOCUS_SIZE_PX = 8;

const waitForFrame = () => new Promise(requestAnimationFrame);
const isUsable = (element) => element.checkVisibility({ visibilityProperty: true }) && !element.disabled;

// A radio group is a single tab stop; the arrow keys move within it.
const getTabStop = (element) =>
  element.type === "radio" ? document.getElementsByName(element.name)[0] : element;

function hasFocusIndicator(control) {
  const { outlineStyle, outlineWidth } = getComputedStyle(control);
  const { width, height } = control.getBoundingClientRect();
  const hasRing = outlineStyle !== "none" && parseFloat(outlineWidth) >= 1;
  return hasRing && Math.min(width, height) >= MIN_FOCUS_SIZE_PX;
}

window.inspection = {
  // Opens one disclosure per structure and removes the duplicates, such as the other log rows.
  async expandDisclosures() {
    const getStructure = (element) => element.id + [...element.querySelectorAll("*")].map((child) => child.classList);
    const groups = Map.groupBy(document.querySelectorAll("main details:not(.menu)"), getStructure);
    for (const [first, ...duplicates] of groups.values()) {
      first.open = true;
      duplicates.forEach((element) => element.remove());
    }
    // Some disclosures load their content with htmx.
    do await waitForFrame();
    while (document.querySelector(".htmx-request"));
  },

  openMenu: () => document.querySelector("main .menu")?.toggleAttribute("open", true),

  async findAxeViolations(options) {
    if (!window.axe) loadAxe();
    const results = await axe.run({ ...options, preload: false, resultTypes: ["violations"] });
    return results.violations.map(({ id, nodes }) => `${id} at ${nodes[0].html}`);
  },

  async findViewportOverflows() {
    // A chart resizes one frame after the viewport.
    if (document.querySelector("data-chart")) await waitForFrame().then(waitForFrame);
    const { scrollWidth } = document.documentElement;
    const violations = scrollWidth > innerWidth ? [`${scrollWidth} px wide`] : [];
    // A positioned element can overflow the viewport without increasing scrollWidth.
    for (const element of document.querySelectorAll(OVERLAY_SELECTOR)) {
      const { left, right } = element.getBoundingClientRect();
      if (left < 0 || right > innerWidth) violations.push(`${element.className} is clipped`);
    }
    return violations;
  },

  // These do not increase scrollWidth, so `findViewportOverflows` misses them.
  findTableOverflows: () =>
    [...document.querySelectorAll(".card > table")]
      .filter((table) => table.offsetWidth > table.parentElement.clientWidth)
      .map((table) => `${table.className} is wider than its card`),

  startTabbing() {
    const container =
      document.querySelector("dialog:modal, .menu[open]") ?? document.querySelector("main");
    // Reaching the sentinel proves that the last control is not a focus trap.
    this.sentinel = container.appendChild(document.createElement("button"));
    this.sentinel.textContent = "Sentinel";
    this.unreached = new Set([...container.querySelectorAll(CONTROL_SELECTOR)].filter(isUsable).map(getTabStop));
    this.withoutIndicator = [];
    container.tabIndex = -1;
    container.focus();
    container.addEventListener("focusin", ({ target }) => {
      if (this.unreached.delete(getTabStop(target)) && !hasFocusIndicator(target)) this.withoutIndicator.push(target);
    });
    return this.unreached.size;
  },

  stopTabbing() {
    this.sentinel.remove();
    return [
      ...[...this.unreached].map((element) => `Tab does not reach ${element.outerHTML}`),
      ...this.withoutIndicator.map((element) => `no focus indicator on ${element.outerHTML}`),
    ];
  },
};
