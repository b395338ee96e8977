// A form that has been sent is not sent again while its answer is on the way.

const WAIT_MS = 30_000; // no event says that someone has stopped the page from loading
const sent = new Set();

function release(form) {
  sent.delete(form);
  form.removeAttribute("aria-busy");
}

// First of all listeners, so that a repeat asks no question again.
addEventListener("submit", (event) => {
  if (!sent.has(event.target)) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

// Last of all listeners, since another may decline the form, or send it itself.
addEventListener("submit", ({ target: form, defaultPrevented }) => {
  if (defaultPrevented || form.getAttribute("method") !== "post") return;
  sent.add(form);
  form.setAttribute("aria-busy", "true");
  setTimeout(release, WAIT_MS, form);
});

addEventListener("pageshow", ({ persisted }) => persisted && sent.forEach(release));
