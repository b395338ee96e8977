// Pages are made on the server. This keeps them current, and builds no markup from data.
//
//   #live[data-poll=seconds]  is fetched again at that interval
//   #live[data-follow=url]    is fetched again when that stream reports a change
//   [data-stream=step]        holds what the step has said so far
//   [data-load=url#id]        takes the content of that element of that page, once it can be seen

const live = document.getElementById("live");
const said = new Map();
const loaded = new WeakMap();

async function fetchPart(address) {
  const response = await fetch(address);
  if (response.redirected) location.reload(); // the sign-in has ended
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return page.getElementById(address.split("#")[1]);
}

// Changes only what differs, so that focus, selection and open steps stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.matches("[data-load], [data-stream]")) return;
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let twin = next;
    while (twin && child.id && twin.id !== child.id) twin = twin.nextSibling;
    if (twin?.nodeName === child.nodeName && twin.id === child.id) {
      while (next !== twin) next = remove(next);
      next = twin.nextSibling;
      morph(twin, child);
    } else old.insertBefore(child, next);
  }
  while (next) next = remove(next);
}

function remove(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

function loadParts() {
  for (const holder of document.querySelectorAll("[data-load]")) {
    const address = holder.dataset.load;
    if (loaded.get(holder) === address || holder.closest("details:not([open])")) continue;
    loaded.set(holder, address);
    fetchPart(address)
      .then((part) => holder.dataset.load === address && holder.replaceChildren(part ?? "This could not be loaded."))
      .catch(() => loaded.delete(holder));
  }
}

function showSaid() {
  for (const holder of document.querySelectorAll("[data-stream]")) holder.textContent = said.get(holder.dataset.stream) ?? "";
}

// A conversation grows above its form, which stays in view unless the reader has scrolled away.
function keepingTheEnd(change) {
  const root = document.documentElement;
  const atEnd = live.matches(".turns") && root.scrollHeight - scrollY - innerHeight < 80;
  change();
  if (atEnd) scrollTo(0, root.scrollHeight);
}

let wanted = false;
let refreshing = false;

async function refresh() {
  wanted = true;
  if (refreshing) return;
  refreshing = true;
  while (wanted) {
    wanted = false;
    const fresh = await fetchPart(`${location.pathname}${location.search}#live`).catch(() => null);
    if (fresh) keepingTheEnd(() => (morph(live, fresh), showSaid(), loadParts()));
    await new Promise((resume) => setTimeout(resume, 250));
  }
  refreshing = false;
}

function follow(address) {
  const stream = new EventSource(address);
  stream.addEventListener("step.streamed", ({ data }) => {
    const { step, offset, text } = JSON.parse(data);
    said.set(step, (offset ? (said.get(step) ?? "") : "") + text);
    keepingTheEnd(showSaid);
  });
  for (const type of ["step.started", "step.finished", "step.failed", "run.ended"]) stream.addEventListener(type, refresh);
  stream.addEventListener("run.ended", () => stream.close());
}

const address = new URL(document.querySelector("[data-address]")?.dataset.address ?? location, location);
address.searchParams.delete("done");
history.replaceState(null, "", address); // so that reloading repeats neither a notice nor a reset

if (live?.dataset.follow) follow(live.dataset.follow);
if (live?.matches("[data-poll], [data-follow]")) {
  const due = () => !document.hidden && live.matches("[data-poll], [data-follow]");
  setInterval(() => due() && refresh(), (live.dataset.poll ?? 2) * 1000);
}
if (live?.matches(".turns")) scrollTo(0, document.documentElement.scrollHeight);
document.querySelector("[aria-invalid]")?.focus();
loadParts();

document.addEventListener("toggle", loadParts, true);
document.querySelector("form[data-steers-live]")?.addEventListener("change", ({ currentTarget }) => {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(currentTarget))}`);
  refresh();
});
document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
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

// A new entry's id follows its name, until it is typed in.
const { name: nameInput, id: idInput } = document.querySelector("form.entry")?.elements ?? {};
if (nameInput && idInput && !idInput.value) {
  const suggest = () => (idInput.value = nameInput.value.normalize("NFKD").toLowerCase().match(/[a-z0-9]+/g)?.join("-") ?? "");
  nameInput.addEventListener("input", suggest);
  idInput.addEventListener("input", () => nameInput.removeEventListener("input", suggest));
}
