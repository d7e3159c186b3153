// Small behaviours that any page may use: time zone, menus, copy buttons, forms and failures.

import { announce } from "./announce.js";

const COPY_FEEDBACK_MS = 2000;
// The path of TOKENDECK_PUBLIC_URL, which contains static/js/.
const COOKIE_PATH = new URL("../..", import.meta.url).pathname.slice(0, -1) || "/";

function setCookie(name, value) {
  document.cookie = `${name}=${value}; path=${COOKIE_PATH}; max-age=31536000; samesite=lax`;
}

async function copyToClipboard(button) {
  const source = document.getElementById(button.dataset.copy);
  // The clipboard needs https or loopback. Elsewhere the text is left selected, ready to copy.
  if (!navigator.clipboard) {
    source.closest("details")?.toggleAttribute("open", true);
    getSelection().selectAllChildren(source);
    return source.scrollIntoView({ block: "nearest" });
  }
  await navigator.clipboard.writeText(source.value ?? source.textContent);
  button.classList.add("copied");
  announce(button.lastElementChild);
  setTimeout(() => button.classList.remove("copied"), COPY_FEEDBACK_MS);
}

setCookie("tokendeck_zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

for (const name of ["click", "keyup"]) {
  document.addEventListener(name, ({ target }) => {
    for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  });
}

document.addEventListener("click", ({ target }) => {
  const copyButton = target.closest("[data-copy]");
  if (copyButton) copyToClipboard(copyButton);

  const clockButton = target.closest("[data-clock]");
  if (clockButton) {
    setCookie("tokendeck_clock", clockButton.dataset.clock);
    location.reload();
  }
});

document.addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape") return;
  target.closest("form")?.querySelector("[data-cancel]")?.click();
  const menu = target.closest(".menu[open]");
  if (menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});

// Scrolls the limit editor into view and selects its value.
document.addEventListener("htmx:after:settle", ({ target }) => {
  if (!target.matches(".limit-editor")) return;
  target.querySelector("form")?.scrollIntoView({ block: "nearest" });
  target.querySelector("input[autofocus]")?.select();
});

// htmx shows nothing for a request that fails. A poll that fails has a warning of its own.
for (const [name, failed] of [
  ["before:request", false],
  ["response:error", true],
  ["error", true],
]) {
  document.addEventListener(`htmx:${name}`, ({ detail }) => {
    if (detail.ctx?.sourceElement.dataset.poll) return;
    const isNotRecorded = Boolean(detail.ctx?.response?.headers.has("Tokendeck-Not-Recorded"));
    document.getElementById("failed").hidden = !failed || isNotRecorded;
    document.getElementById("not-recorded").hidden = !isNotRecorded;
  });
}
