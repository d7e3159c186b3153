// The workflow picker's search, and removal of a displayed secret on navigation.

// Ignores case, accents and character width.
function normalizeText(text) {
  return text.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toLowerCase();
}

function updatePicker(picker) {
  const query = normalizeText(picker.querySelector("[type=search]").value).trim();
  for (const label of picker.querySelectorAll("label")) {
    const name = normalizeText(label.querySelector("span").textContent);
    const matchesName = query.split(/\s+/).every((word) => name.includes(word));
    label.hidden = !matchesName && !label.control.value.startsWith(query);
  }
  picker.querySelector("output").value = picker.querySelectorAll(":checked").length;
}

function updatePickers() {
  document.querySelectorAll(".picker").forEach(updatePicker);
}

document.addEventListener("input", updatePickers);
document.addEventListener("htmx:after:process", updatePickers);
addEventListener("pageshow", updatePickers);

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".picker [type=search]")) event.preventDefault();
});

// The back/forward cache would restore the page with its secret.
addEventListener("pagehide", () => document.querySelector("[data-secret]")?.replaceChildren());
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && document.querySelector("[data-secret]")) location.replace(location.href);
});

// htmx reloads only the history entries that it wrote, and a link within the page leaves another.
document.addEventListener("htmx:after:history:replace", ({ detail: { path } }) => {
  const { pathname } = new URL(path, location);
  window.onpopstate = () => {
    if (location.pathname !== pathname) location.reload();
  };
});
