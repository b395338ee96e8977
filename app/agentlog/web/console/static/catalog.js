// The catalog's forms.
//
//   [data-filter]  hides each [data-filtered] of its [data-filterable] that lacks its words
//   .members       holds a team's chosen members, in their order

const searchable = (text) => text.normalize("NFKC").toLowerCase();

function filter(area) {
  const words = searchable(area.querySelector("[data-filter]")?.value ?? "").split(/\s+/);
  const items = [...area.querySelectorAll("[data-filtered]:not(.members *)")];
  for (const item of items) item.hidden = !words.every((word) => searchable(item.firstElementChild.textContent).includes(word));
  area.querySelector("[data-unmatched]").hidden = !items.length || items.some((item) => !item.hidden);
}

function checkJson(field) {
  try {
    JSON.parse(field.value.trim() || "null");
    field.setCustomValidity("");
  } catch (error) {
    field.setCustomValidity(`This is not JSON: ${error.message}`);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-filter]")) filter(target.closest("[data-filterable]"));
  if (target.matches(".json-field textarea")) checkJson(target);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[data-filter]")) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  // A field that its kind hides is not read, and must not stop the form.
  for (const field of target.form?.querySelectorAll(".json-field textarea") ?? []) field.checkVisibility() ? checkJson(field) : field.setCustomValidity("");
  const picker = target.closest(".picker:has(.members)");
  if (!picker || target.type !== "checkbox") return;
  if (target.checked) picker.querySelector(".members").append(target.closest(".pick"));
  else picker.querySelector(".picks").prepend(target.closest(".pick"));
  filter(picker);
  target.focus();
});
document.addEventListener("click", ({ target }) => {
  const [move, member] = [target.dataset?.move, target.closest?.(".members .pick")];
  if (!(move && member)) return;
  if (move === "first") member.parentElement.prepend(member);
  if (move === "up") member.previousElementSibling?.before(member);
  if (move === "down") member.nextElementSibling?.after(member);
  (target.checkVisibility() ? target : member.querySelector("input")).focus();
});

// A name in Latin letters gives its words. Any other would give none, or a misleading few, so it gives a digest.
function suggestedId(name, noun) {
  const plain = name.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const words = plain.match(/[a-z0-9]+/g) ?? [];
  if (!plain.trim() || (words.length && !/[^\P{L}a-z]/u.test(plain))) return words.join("-").slice(0, 100);
  const digest = [...plain].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 36 ** 5, 7);
  return [noun, ...words.slice(0, 4), digest.toString(36)].join("-").slice(0, 100);
}

// A new entry's id follows its name, until it is typed in.
const entry = document.querySelector("form.entry[data-noun]");
const { name, id } = entry?.elements ?? {};
if (name && id && !id.value) {
  const suggest = () => (id.value = suggestedId(name.value, entry.dataset.noun));
  name.addEventListener("input", suggest);
  id.addEventListener("input", () => name.removeEventListener("input", suggest));
}
