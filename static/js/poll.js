// Keeps each [data-poll] element up to date without disturbing whoever is reading it.

import { announce } from "./announce.js";

const TICK_INTERVAL_MS = 50;
const POLL_TIMEOUT_MS = 5000;

const nextPollAt = new WeakMap();
let lastResponseAt = new Date();

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function isInUse(form) {
  return form.contains(document.activeElement) || form.hasAttribute("data-edited");
}

function announceAdded(node) {
  if (!(node instanceof Element)) return;
  const announcement = node.matches("[data-announce]") ? node : node.querySelector("[data-announce]");
  if (announcement) announce(announcement);
}

function canMorph(oldNode, newNode) {
  if (!(oldNode instanceof Element)) return !isSelected(oldNode);
  if (oldNode.hasAttribute("data-keep") || (oldNode.matches("form") && isInUse(oldNode))) return false;
  if (oldNode.dataset.announce !== newNode.dataset.announce && newNode.dataset.announce) announce(newNode);
  return true;
}

// The rows of a [data-stable-order] list keep their order while a row is hovered or focused.
function preserveRowOrder(target, fragment) {
  for (const list of target.querySelectorAll("[data-stable-order]")) {
    if (!list.matches(":hover, :focus-within") && !isSelected(list)) continue;
    const rows = [...list.children].map(({ id }) => fragment.getElementById(id));
    fragment.getElementById(list.id)?.prepend(...rows.filter(Boolean));
  }
}

// htmx's own morph would rewrite selected text, and focus an open editor again after each poll.
htmx.registerExtension("poll", {
  handle_swap(style, target, fragment) {
    if (style !== "outerPoll") return false;
    preserveRowOrder(target, fragment);
    Idiomorph.morph(target, fragment.firstElementChild, {
      callbacks: {
        beforeNodeMorphed: canMorph,
        afterNodeAdded: announceAdded,
        beforeAttributeUpdated: (name) => !["open", "data-htmx-powered"].includes(name),
      },
    });
    htmx.process(target);
    return [];
  },
});

function setOnline(isOnline) {
  const warning = document.getElementById("offline");
  if (isOnline) {
    lastResponseAt = new Date();
  } else if (warning.hidden) {
    const { lang, dataset } = document.documentElement;
    const format = { timeZone: dataset.zone, hourCycle: "h23", timeZoneName: "short" };
    warning.querySelector("time").textContent = lastResponseAt.toLocaleTimeString(lang, format);
  }
  warning.hidden = isOnline;
  document.body.classList.toggle("offline", !isOnline);
}

function schedulePoll(element, seconds = element.dataset.every) {
  nextPollAt.set(element, performance.now() + seconds * 1000);
}

function pollElement(element, headers = {}) {
  schedulePoll(element);
  htmx.ajax("GET", element.dataset.poll, {
    source: element,
    target: element,
    select: `#${element.id}`,
    swap: "outerPoll",
    headers,
  });
}

function pollDueElements() {
  if (document.hidden) return;
  for (const element of document.querySelectorAll("[data-poll]:not(.htmx-request)")) {
    if (!nextPollAt.has(element)) schedulePoll(element);
    if (nextPollAt.get(element) <= performance.now()) pollElement(element);
  }
}

setInterval(pollDueElements, TICK_INTERVAL_MS);

document.addEventListener("poll-now", () => {
  for (const element of document.querySelectorAll("[data-poll]"))
    pollElement(element, { "Cache-Control": "no-cache" });
});

document.addEventListener("input", ({ target }) => target.form?.setAttribute("data-edited", ""));

document.addEventListener("htmx:config:request", ({ detail: { ctx } }) => {
  if (ctx.sourceElement.dataset.poll) ctx.request.timeout = POLL_TIMEOUT_MS;
});

document.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
  const { sourceElement, response, text } = ctx;
  if (!sourceElement.dataset.poll) return;
  setOnline(text !== undefined && response.status < 500);
  const seconds = response?.headers.get("Poll-After");
  if (seconds) schedulePoll(sourceElement, seconds);
});
