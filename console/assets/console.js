// Keeps a page live: fetches it again and patches what changed, so focus, typing and scrolling are left alone.

const PERIOD_MS = 1000;
// For pages that make the console ask the nodes.
const SLOW_PERIOD_MS = 5000;
const PATIENCE_MS = 5000;

let asked = 0;
let answeredAt = Date.now();
let timer;

async function refresh() {
  clearTimeout(timer);
  const mine = ++asked;
  const page = document.hidden ? undefined : await fetchPage().catch(() => null);
  if (mine !== asked) return;
  if (page) {
    answeredAt = Date.now();
    patch(document.body, page.body);
  } else if (page === null) {
    markStale();
  }
  timer = setTimeout(refresh, document.querySelector("[data-slow]") ? SLOW_PERIOD_MS : PERIOD_MS);
}

async function fetchPage() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.redirected) location.assign(reply.url);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return page.querySelector("main[data-live]") && page;
}

function markStale() {
  const seconds = Math.round((Date.now() - answeredAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const banner = document.getElementById("stale");
  banner.textContent = `The console last answered ${age} ago. Check that it is running; traffic does not depend on it.`;
  banner.hidden = false;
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

// What is typed in a search or a priority goes into the address, and the server renders its effect.
document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-live]")) return;
  const url = new URL(location.href);
  url.searchParams.set(target.name, target.value);
  url.searchParams.delete("page");
  history.replaceState(null, "", url);
  refresh();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  }
});

// The answer to a form that failed has an address that cannot be fetched again.
if (document.querySelector("main[data-live]") && !/^\/(freeze|\w+\/[^/]+\/(priority|drain))$/.test(location.pathname)) {
  timer = setTimeout(refresh, PERIOD_MS);
  document.addEventListener("visibilitychange", refresh);
}
