// Drops duplicate submissions of any form. The server deduplicates those that still reach it.

// A stopped navigation fires no event, so a submitted form is unlocked after this time.
const NAVIGATION_TIMEOUT_MS = 10_000;
const LAST_CLICK_KEY = "lastClickSubmitted";

const pendingForms = new Set();
// Tells the server that an identical submission from this page is a deliberate repeat.
let submissionId = generateId();

function generateId() {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

function isPostForm(form) {
  return form?.getAttribute("method") === "post" || Boolean(form?.hasAttribute("hx-post"));
}

function isPostButton(control) {
  return control.hasAttribute("hx-post") || (control.type === "submit" && isPostForm(control.form));
}

function getForm({ sourceElement }) {
  return sourceElement.closest("form") ?? sourceElement;
}

// After a fast response, the second click of a double click hits a control of the next page.
function dropRepeatedClick(event) {
  const control = event.target.closest("a, button");
  const submits = Boolean(control && isPostButton(control));
  if (event.detail <= 1) {
    sessionStorage.setItem(LAST_CLICK_KEY, submits);
  } else if (submits || sessionStorage.getItem(LAST_CLICK_KEY) === "true") {
    event.preventDefault();
    event.stopPropagation();
  }
}

addEventListener("click", dropRepeatedClick, { capture: true });

addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || !isPostForm(form)) return; // htmx prevents the default.
  if (pendingForms.has(form)) return event.preventDefault();
  pendingForms.add(form);
  setTimeout(() => pendingForms.delete(form), NAVIGATION_TIMEOUT_MS);
});

addEventListener("formdata", ({ target, formData }) => {
  if (isPostForm(target)) formData.set("submission_id", submissionId);
});

document.addEventListener("htmx:config:request", (event) => {
  const { ctx } = event.detail;
  if (pendingForms.has(getForm(ctx))) return event.preventDefault();
  if (ctx.request.method === "POST") ctx.request.body.set("submission_id", submissionId);
});

document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => {
  if (ctx.request.method !== "POST") return;
  ctx.pendingForm = getForm(ctx);
  pendingForms.add(ctx.pendingForm);
});

document.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
  if (!ctx.pendingForm || ctx.hx?.redirect) return;
  pendingForms.delete(ctx.pendingForm);
  submissionId = generateId();
});

addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  pendingForms.clear();
  submissionId = generateId();
});
