// Fetches pages with the session's token, and keeps them live by patching what changed, so that focus, typing and
// scrolling are left alone. The token is in this origin's storage: a cookie would go to every port of the host.

const PERIOD_MS = 1000;
// For pages that make the console ask the nodes.
const SLOW_PERIOD_MS = 5000;
const PATIENCE_MS = 5000;
const ORDER_PATIENCE_MS = 30000;
const SESSION = "bourse-session";

let asked = 0;
let answeredAt = Date.now();
let timer;
// Whether what is on show is some other page than the address names.
let arriving = true;

function ask(address, patience, options) {
  const headers = { authorization: `Session ${localStorage.getItem(SESSION)}` };
  return fetch(address, { ...options, headers, signal: AbortSignal.timeout(patience) });
}

async function read(reply) {
  if (new URL(reply.url).pathname === "/login") {
    location.replace(reply.url);
    return undefined;
  }
  const parse = (html) => new DOMParser().parseFromString(html, "text/html");
  if (reply.headers.get("content-type")?.startsWith("text/html")) return parse(await reply.text());
  const page = parse("<title>Bourse</title><pre class=raw></pre>");
  page.querySelector("pre").textContent = await reply.text();
  return page;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++asked;
  const page = document.hidden && !arriving ? undefined : await ask(location.href, PATIENCE_MS).then(read).catch(() => null);
  if (mine !== asked) return;
  if (page && (arriving || isLive(page))) show(page);
  else if (page !== undefined) markStale();
  if (isLive(document)) timer = setTimeout(refresh, document.querySelector("[data-slow]") ? SLOW_PERIOD_MS : PERIOD_MS);
}

function isLive(page) {
  return page.querySelector("main[data-live]") !== null;
}

function show(page) {
  answeredAt = Date.now();
  document.title = page.title;
  if (arriving) document.body.replaceWith(page.body);
  else patch(document.body, page.body);
  arriving = false;
}

function markStale() {
  const seconds = Math.round((Date.now() - answeredAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const textContent = `The console last answered ${age} ago. Check that it is running; traffic does not depend on it.`;
  Object.assign(document.getElementById("stale") ?? {}, { textContent, hidden: false });
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? old.children.namedItem(child.id) : next;
    if (twin?.nodeName === child.nodeName && twin.id === child.id) {
      if (twin === next) next = next.nextSibling;
      else old.insertBefore(twin, next);
      patch(twin, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

// Beside the body, so that the page stays live behind it.
function tell(text) {
  const dialog = document.documentElement.appendChild(document.createElement("dialog"));
  dialog.innerHTML = "<p role=alert></p><form method=dialog><button class=primary>Close</button></form>";
  dialog.querySelector("p").textContent = text;
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();
}

async function submit(event) {
  const form = event.target;
  if ((event.submitter?.formMethod || form.getAttribute("method")) !== "post") return;
  event.preventDefault();
  clearTimeout(timer);
  const mine = ++asked;
  const action = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const reply = await ask(action, ORDER_PATIENCE_MS, { method: "POST", body }).catch(() => null);
  const page = await (reply && read(reply).catch(() => null));
  if (page === undefined) return;
  if (!page) {
    tell("The console did not answer, so this change may not have been made.");
  } else if (!reply.ok) {
    tell(`That did not work: ${(page.querySelector("main p") ?? page.body).textContent}.`);
  } else if (mine === asked) {
    history.replaceState(null, "", reply.url);
    form.reset();
    show(page);
  }
  refresh();
}

async function download(event) {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  const reply = await ask(link.href, ORDER_PATIENCE_MS).catch(() => null);
  if (!reply?.ok) return tell("That could not be downloaded. Try again.");
  const name = /filename="(.+)"/.exec(reply.headers.get("content-disposition"))?.[1] ?? "";
  const href = URL.createObjectURL(await reply.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// A browser without this event loads an empty frame for each page, which then fills itself.
function follow(event) {
  const { destination, navigationType } = event;
  const staysHere = event.hashChange || (destination.sameDocument && navigationType !== "traverse");
  const isOurs = event.canIntercept && event.downloadRequest === null && new URL(destination.url).pathname !== "/login";
  if (staysHere || !isOurs || navigationType === "reload") return;
  arriving = true;
  event.intercept({ handler: refresh });
}

// What is typed in a search or a priority goes into the address, and the server renders its effect.
function reflect({ target }) {
  if (!target.form?.matches("[data-live]")) return;
  const url = new URL(location.href);
  url.searchParams.set(target.name, target.value);
  url.searchParams.delete("page");
  history.replaceState(null, "", url);
  refresh();
}

function jumpToSearch(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  }
}

const welcome = document.querySelector("[data-session]");
if (welcome) {
  localStorage.setItem(SESSION, welcome.dataset.session);
  location.replace(welcome.dataset.then);
} else if (isLive(document)) {
  const listeners = { submit, click: download, input: reflect, keydown: jumpToSearch, visibilitychange: refresh };
  for (const [type, listener] of Object.entries(listeners)) document.addEventListener(type, listener);
  window.navigation?.addEventListener("navigate", follow);
  await refresh();
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}
