// A one-time link keeps its secret in the fragment, out of every log. This submits it by POST.

if (document.getElementById("checking")) {
  htmx.ajax("POST", location.pathname, {
    values: { secret: location.hash.slice(1) },
    target: "main",
    select: "main",
    swap: "outerHTML",
  });
}

// Pasting another link into the same tab changes only the fragment, which loads nothing.
addEventListener("hashchange", () => location.reload());

// The language switch redirects back here, and a redirect inherits the fragment of its request.
document.querySelector("footer form").addEventListener("submit", ({ target }) => {
  const url = new URL(target.action);
  url.hash = document.querySelector("[name=secret]")?.value ?? location.hash;
  target.action = url;
});
