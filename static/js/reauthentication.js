// Prompts for reauthentication when a request requires it, then resends that request.

const tabChannel = new BroadcastChannel("confirmed");
let resendPendingRequest = () => document.getElementById("pending-form")?.submit();

function completeReauthentication() {
  const send = resendPendingRequest;
  resendPendingRequest = () => {};
  tabChannel.onmessage = null;
  document.querySelector("dialog.confirm")?.close();
  send();
}

// Resends the original body, because a poll may have changed the form since.
function resendRequest(source, { method, action, body }) {
  const restoreBody = ({ detail }) => (detail.ctx.request.body = body);
  source.addEventListener("htmx:config:request", restoreBody, { once: true });
  htmx.ajax(method, action, { source });
}

function showReauthenticationDialog({ sourceElement, request, text }) {
  resendPendingRequest = () => resendRequest(sourceElement, request);
  document.querySelector("dialog.confirm")?.remove();
  document.body.insertAdjacentHTML("beforeend", text);
  const dialog = document.querySelector("dialog.confirm");
  htmx.process(dialog);
  dialog.addEventListener("close", () => {
    tabChannel.onmessage = null;
    dialog.remove();
  });
  dialog.showModal();
}

document.addEventListener("htmx:after:request", (event) => {
  if (!event.detail.ctx.response.headers.get("Confirm-Sign-In")) return;
  event.preventDefault();
  showReauthenticationDialog(event.detail.ctx);
});

document.addEventListener("confirmed", completeReauthentication);

// Single sign-on happens in another tab, which reports back.
document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-confirms-in-tab]")) tabChannel.onmessage = completeReauthentication;
});

if (document.getElementById("confirmed-in-tab")) {
  tabChannel.postMessage("");
  window.close();
}
