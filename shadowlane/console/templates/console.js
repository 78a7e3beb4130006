"use strict";
// Every page works without this script. It refreshes live pages, remembers who is signing, and
// gives blind review its keys.
const REFRESH_MS = 5000;
const TIMEOUT_MS = 20000;

function isSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

// What an action would do: where it posts, and to which stage, pair or finding.
function aim(action) {
  const hidden = [...action.querySelectorAll("[type=hidden]")].map(({ name, value }) => [name, value]);
  return JSON.stringify([action.querySelector("form").getAttribute("action"), hidden]);
}

function tellOfClosed(action) {
  const notice = document.getElementById("closed") ?? document.createElement("p");
  const label = action.querySelector("button").textContent;
  const note = action.querySelector("[name=note]").value;
  Object.assign(notice, { id: "closed", className: "notice wait", role: "alert" });
  notice.textContent = `Things changed while your ${label} form was open, so it was closed unsent.`;
  if (note) notice.textContent += ` Your note was: ${note}`;
  document.querySelector("main").prepend(notice);
}

function replace(part, fresh, isNewPair) {
  const inUse = part.querySelector(".action[open]");
  const twin = inUse && [...fresh.querySelectorAll(".action")].find((each) => aim(each) === aim(inUse));
  const folds = part.querySelectorAll("details");
  fresh.querySelectorAll("details").forEach((details, place) => {
    const wasOpen = (details.id ? document.getElementById(details.id) : folds[place])?.open ?? false;
    details.open = details.matches(".action") ? details === twin : wasOpen;
  });
  // A selection or a half-written note may hold back details, but never a change of state.
  const isSameState =
    !isNewPair && part.className === fresh.className && part.dataset.state === fresh.dataset.state;
  if (part.isEqualNode(fresh) || (isSameState && (inUse || isSelected(part)))) return;
  const focusable = (root) => [...root.querySelectorAll("a, summary, button")];
  const active = document.activeElement;
  const focused = focusable(part).indexOf(active);
  part.replaceWith(fresh);
  if (twin) twin.replaceWith(inUse);
  else if (inUse) tellOfClosed(inUse);
  // After a form has closed, a key press must not land on whichever button took its place.
  (inUse?.contains(active) ? active : focusable(fresh)[focused])?.focus({ preventScroll: true });
}

// All of a live page is refreshed, parts that come or go too. Each `data-live` part goes by itself,
// so that a selection or an open form holds back no more than its own.
function update(frame, fresh, isNewPair) {
  const isFrame = (each) => !each.matches("[data-live]") && each.querySelector("[data-live]");
  const nameOf = (each) => each.id || `${each.tagName} ${each.className}`;
  const old = [...frame.children].filter((each) => each.id !== "closed");
  let last = null;
  for (const next of [...fresh.children]) {
    const place = old.findIndex((each) => nameOf(each) === nameOf(next));
    const [part] = place < 0 ? [] : old.splice(place, 1);
    if (!part) last ? last.after(next) : frame.prepend(next);
    else if (isFrame(part) && isFrame(next)) update(part, next, isNewPair);
    else replace(part, next, isNewPair);
    last = part?.isConnected ? part : next;
  }
  for (const gone of old) {
    const inUse = gone.querySelector(".action[open]");
    gone.remove();
    if (inUse) tellOfClosed(inUse);
  }
}

async function fetchPage() {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(location.href, { signal }).catch(() => null);
  if (!response) throw new Error("The hub does not answer.");
  if (response.status === 401) throw new Error("The session has ended: reload to sign in.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok && page.querySelector("main[data-at]")) return page;
  throw new Error(page.querySelector("#problem h1")?.textContent ?? `The hub answered ${response.status}.`);
}

async function refresh() {
  const main = document.querySelector("main");
  const stale = document.getElementById("stale");
  try {
    const page = await fetchPage();
    if (document.getElementById("problem")) return location.reload();
    const fresh = page.querySelector("main");
    update(main, fresh, main.dataset.pair !== fresh.dataset.pair);
    document.title = page.title;
    Object.assign(main.dataset, fresh.dataset);
    stale.hidden = true;
  } catch (error) {
    // An old `pass` must not look like a current one.
    stale.textContent = `${error.message} This page is as of ${main.dataset.at} UTC.`;
    stale.hidden = Boolean(document.getElementById("problem"));
  }
  document.body.classList.toggle("stale", !stale.hidden);
}

async function keepFresh() {
  for (;;) {
    await new Promise((wake) => {
      setTimeout(wake, REFRESH_MS);
      document.onvisibilitychange = wake;
    });
    if (!document.hidden) await refresh();
  }
}

if (document.querySelector("main[data-at]")) keepFresh();

document.addEventListener("click", ({ target }) => {
  for (const action of document.querySelectorAll(".action")) {
    if (!action.contains(target)) action.open = false;
    else if (!action.open) action.querySelector("[name=by]").value ||= localStorage.by ?? "";
  }
});

document.addEventListener("submit", ({ target }) => {
  if (target.elements.by) localStorage.by = target.elements.by.value;
});

const signature = document.querySelector(".choices [name=by]");
if (signature) signature.value = localStorage.by ?? "";

document.addEventListener("keydown", (event) => {
  // A key that is held down must not label the pairs that follow.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, select, textarea")) {
    if (["Enter", "Escape"].includes(event.key) && event.target.closest(".choices")) event.target.blur();
    return;
  }
  const keyed = [...document.querySelectorAll("[data-key]")];
  const target = keyed.find(({ dataset }) => dataset.key === event.key.toLowerCase());
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.focus();
  else target.click();
});
