// Keeps an unsaved incident note in this tab, so that it survives the end of the session.

const form = document.getElementById("note-form");
const field = form?.elements.text;

function restoreDraft(key) {
  if (location.hash === "#note-saved") {
    sessionStorage.removeItem(key);
    history.replaceState(history.state, "", "#timeline");
    document.getElementById("timeline").scrollIntoView();
  }
  field.value ||= sessionStorage.getItem(key) ?? "";
}

if (field) {
  const key = form.dataset.draftKey;
  restoreDraft(key);
  field.addEventListener("input", () => sessionStorage.setItem(key, field.value));
}
