// Announces updates to screen readers. Each gets its own element, so that none interrupts another.

const ANNOUNCEMENT_TTL_MS = 30_000;

export function announce({ textContent }) {
  const line = Object.assign(document.createElement("p"), { textContent });
  document.getElementById("announcer").append(line);
  setTimeout(() => line.remove(), ANNOUNCEMENT_TTL_MS);
}
