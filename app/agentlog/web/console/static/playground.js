// The playground's form. Its draft is kept in this tab until the server has taken it, or its writer signs out.

const DRAFT = "playground-draft";
const CHOICES = ["agent", "strategy", "app"];
const form = document.getElementById("composer");

function keepDraft() {
  const { csrf, once, ...fields } = Object.fromEntries(new FormData(form));
  try {
    sessionStorage.setItem(DRAFT, JSON.stringify({ ...form.dataset, fields }));
  } catch {} // it is too large, or the browser allows no storage
}

function restoreDraft() {
  const { caller, conversation, fields } = JSON.parse(sessionStorage.getItem(DRAFT) ?? "{}");
  if (caller !== form.dataset.caller || !fields.message) return;
  form.elements.message.value ||= fields.message;
  if (conversation !== form.dataset.conversation) return;
  for (const select of CHOICES.map((name) => form.elements[name])) {
    if ([...(select?.options ?? [])].some(({ value }) => value === fields[select.name])) select.value = fields[select.name];
  }
}

// It is sent from here, since a browser that cannot reach the server would leave the page for one of its own.
async function send() {
  const { message } = form.elements;
  const sent = message.value;
  const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
  if (response.redirected) {
    if (message.value.startsWith(sent)) message.value = message.value.slice(sent.length); // what was typed since stays
    keepDraft();
    return location.assign(response.url);
  }
  if (response.status === 401) return location.reload(); // which leads to signing in, and back here
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  refuse(...page.querySelector("#refusal, main .empty p").childNodes); // a proxy's page has neither, so this throws
}

function refuse(...why) {
  document.getElementById("refusal").replaceChildren(...why);
  form.removeAttribute("aria-busy");
}

if (form) {
  form.addEventListener("input", keepDraft);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (form.hasAttribute("aria-busy")) return;
    refuse();
    form.setAttribute("aria-busy", "true");
    send().catch(() => refuse("The server did not answer. Your message is kept, and sending it again will not run it twice."));
  });
  restoreDraft();
}
document.querySelector("form[action$='/sign-out']")?.addEventListener("submit", () => sessionStorage.removeItem(DRAFT));
