// What every page does: questions before a form is sent, keys, and copying.

const address = new URL(document.querySelector("[data-address]")?.dataset.address ?? location, location);
address.searchParams.delete("done");
history.replaceState(null, "", address); // so that reloading repeats neither a notice nor a reset

const places = document.querySelector("aside nav"); // on a phone it is one row, which scrolls
const here = places?.querySelector("[aria-current]");
if (here) places.scrollLeft = here.offsetLeft - (places.clientWidth - here.clientWidth) / 2;

document.querySelector("[aria-invalid]")?.focus();

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  const mustChoose = target.form?.querySelector(".choice"); // such as between Approve and Reject
  if (key === "Enter" && (ctrlKey || metaKey) && !mustChoose) target.form?.requestSubmit();
});
document.addEventListener("click", async ({ target }) => {
  const source = target.dataset?.copy && document.getElementById(target.dataset.copy);
  if (!source) return;
  try {
    await navigator.clipboard.writeText(source.textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source); // over plain HTTP there is no clipboard
    target.textContent = "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
