// Pages are made on the server. This keeps them current, and builds no markup from data.
//
//   #live[data-poll=seconds]  is fetched again at that interval
//   #live[data-follow=url]    is fetched again when that stream reports a change
//   [data-stream=step]        holds what that step of the followed run has said so far
//   [data-load=url#id]        takes the content of that element of that page, once it can be seen

const LIVE = "[data-poll], [data-follow]";
const FETCH_MS = 15_000; // a connection can die with no sign
const live = document.getElementById("live");
const said = new Map();
const loaded = new WeakMap();

async function fetchPart(address, signal) {
  const response = await fetch(address, { signal });
  if (response.redirected) location.reload(); // the sign-in has ended
  if (response.status >= 500) throw new Error(`status ${response.status}`);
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
      .catch(() => {
        loaded.delete(holder);
        holder.textContent = "This could not be loaded.";
      });
  }
}

function showSaid() {
  for (const holder of document.querySelectorAll("[data-stream]")) holder.textContent = said.get(holder.dataset.stream) ?? "";
}

// What scrolls around growing text stays at its end, unless the reader has scrolled away. So does a conversation's page.
function keepingTheEnd(change) {
  const boxes = new Set(live.matches(".turns, :has(.turns)") ? [document.documentElement] : []);
  for (const holder of live.querySelectorAll("[data-stream]")) {
    for (let box = holder; box !== live; box = box.parentElement) {
      if (getComputedStyle(box).overflowY === "auto") boxes.add(box);
    }
  }
  const atEnd = [...boxes].filter((box) => box.scrollHeight - box.scrollTop - box.clientHeight < 40);
  change();
  for (const box of atEnd) box.scrollTop = box.scrollHeight;
}

const lost = new Set(); // of "page" and "stream"

function noteConnection(which, works) {
  works ? lost.delete(which) : lost.add(which);
  const notice = document.getElementById("connection");
  notice.textContent = "The connection is lost, so this page may be out of date. Trying again…";
  notice.hidden = !lost.size;
}

let wanted = false;
let refreshing = false;

async function refresh() {
  wanted = true;
  if (refreshing) return;
  refreshing = true;
  while (wanted) {
    wanted = false;
    const address = `${location.pathname}${location.search}#live`;
    const fresh = await fetchPart(address, AbortSignal.timeout(FETCH_MS)).catch(() => null);
    noteConnection("page", fresh);
    if (fresh) keepingTheEnd(() => (morph(live, fresh), follow(), showSaid(), loadParts()));
    else stream?.close();
    await new Promise((resume) => setTimeout(resume, 250));
  }
  refreshing = false;
}

let stream = null;

// A browser gives a stream up for good after an answer such as 502. So any error closes it, and the next refresh opens
// another, which starts from the steps that are running then.
function follow() {
  const address = live.dataset.follow && new URL(live.dataset.follow, location);
  const isSameRun = address && stream && new URL(stream.url).pathname === address.pathname;
  if (isSameRun && stream.readyState !== EventSource.CLOSED) return;
  stream?.close();
  if (!isSameRun) said.clear();
  if (!address) return noteConnection("stream", true);
  const source = (stream = new EventSource(address));
  source.addEventListener("open", () => noteConnection("stream", true));
  source.addEventListener("error", () => (source.close(), noteConnection("stream", false)));
  source.addEventListener("step.streamed", ({ data }) => {
    const { step, offset, text } = JSON.parse(data);
    said.set(step, (offset ? (said.get(step) ?? "") : "") + text);
    keepingTheEnd(showSaid);
  });
  for (const type of ["step.started", "step.finished", "step.failed", "run.paused", "run.ended"]) source.addEventListener(type, refresh);
  source.addEventListener("run.ended", () => source.close());
}

if (live?.matches(LIVE)) {
  const refreshIfDue = () => !document.hidden && live.matches(LIVE) && refresh();
  setInterval(refreshIfDue, (live.dataset.poll ?? 2) * 1000);
  document.addEventListener("visibilitychange", refreshIfDue);
  follow();
}
if (live?.matches(".turns") && !location.hash) scrollTo(0, document.documentElement.scrollHeight);
loadParts();

document.addEventListener("toggle", loadParts, true);
document.querySelector("form[data-steers-live]")?.addEventListener("change", ({ currentTarget }) => {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(currentTarget))}`);
  refresh();
});
