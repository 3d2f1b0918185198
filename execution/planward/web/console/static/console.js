// Live refresh and shortcuts. Every page works without them.
"use strict";

const EVERY = 3000;
const PATIENCE = 15000;
const byId = (id) => document.getElementById(id);
const all = (selector, root = byId("main")) => [...root.querySelectorAll(selector)];

// Refreshing

const servedOpen = new WeakSet(all("details[open]"));
let pressing = false;

function edited(field) {
  if (field.matches("[type=checkbox], [type=radio]")) return field.checked !== field.defaultChecked;
  if (!field.matches("select")) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
}

// Whether the person is in the middle of something that a refresh would disturb.
function busy() {
  return (
    pressing ||
    !getSelection().isCollapsed ||
    all("input, textarea, select").some(edited) ||
    all("details[open]").some((details) => !servedOpen.has(details))
  );
}

// A link or a button is never turned into another one, so what has the focus keeps its meaning.
function identity(node) {
  const marks = node instanceof Element ? ["id", "href", "action", "name", "value"] : [];
  return JSON.stringify([node.nodeName, ...marks.map((name) => node.getAttribute(name))]);
}

// Changes only what differs, which leaves the focus and every scroll position where they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of old.childNodes) {
    const key = identity(child);
    (spare.get(key) ?? spare.set(key, []).get(key)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(identity(child))?.shift(), child]);
  for (const gone of [...spare.values()].flat()) gone.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

function show(state, tone, trouble = "") {
  Object.assign(byId("pulse"), { hidden: false, className: tone, textContent: state });
  byId("pulse").title = state === "Paused" ? "The page holds still while you type, tick, select or unfold." : "";
  if (byId("unreachable").textContent !== trouble) byId("unreachable").textContent = trouble;
  byId("unreachable").hidden = !trouble;
}

async function refresh() {
  const stale = "What you see may be out of date.";
  let reply, fresh;
  try {
    reply = await fetch(location.href, { headers: { "Planward-Refresh": "1" }, signal: AbortSignal.timeout(PATIENCE) });
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    return show("Offline", "bad", `The server cannot be reached. ${stale} Trying again.`);
  }
  if (new URL(reply.url).pathname === `${document.querySelector(".brand").pathname}sign-in`) {
    return show("Signed out", "bad", `Your session has ended. ${stale} Reload to sign in.`);
  }
  if (reply.status >= 500 || !fresh.getElementById("sections")) {
    return show("Offline", "bad", `The server cannot be reached, or cannot reach its store. ${stale} Trying again.`);
  }
  for (const id of ["sections", "banners"]) patch(byId(id), fresh.getElementById(id));
  if (busy()) return show("Paused", "idle");
  // A notice of a command would contradict the status that has followed it.
  const [was, is] = [document, fresh].map((page) => page.querySelector("h1 [data-status]")?.dataset.status);
  if (was !== is) byId("notice")?.remove();
  const focused = document.activeElement;
  patch(byId("main"), fresh.getElementById("main"));
  if (!focused.isConnected) byId("main").focus({ preventScroll: true });
  else if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const details of all("details[open]")) servedOpen.add(details);
  document.title = fresh.title;
  show("Live", "good");
}

async function keepFresh() {
  show("Live", "good");
  for (;;) {
    await new Promise((wake) => {
      setTimeout(wake, EVERY);
      document.onvisibilitychange = wake;
    });
    if (!document.hidden) await refresh();
  }
}

addEventListener("pointerdown", (event) => (pressing = event.button === 0));
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (pressing = false));
if ("live" in document.body.dataset) keepFresh();

// The second click of a double click would send a form again, or press a button of the next page unread.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

// The box that stands for all rows follows their boxes, and they follow it.
addEventListener("change", ({ target }) => {
  const [every] = all("[name=all]");
  const boxes = all("[type=checkbox][name=case]");
  if (target === every) for (const box of boxes) box.checked = every.checked;
  else if (every && boxes.includes(target)) every.checked = boxes.every((box) => box.checked);
  // "All matching" ticks what is shown of them, and ends when any row is unticked.
  const [matching] = all("[name=matching]");
  if (matching && target === matching) for (const box of [every, ...boxes]) box.checked = matching.checked;
  else if (matching && !every.checked && target.type === "checkbox") matching.checked = false;
});

// Shortcuts. `data-key` names the keys that press or focus an element, and j and k walk the rows.

let prefix = "";

function walk(by) {
  const rows = all("[data-row], tbody tr:has(a[href])");
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  const row = rows[at < 0 ? 0 : at + by];
  row?.querySelector("summary, a[href]")?.focus();
}

addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = prefix + event.key;
  prefix = keys === "g" ? "g " : "";
  const target = all("[data-key]", document).find((element) => element.dataset.key === keys);
  if (keys === "j" || keys === "k") walk(keys === "j" ? 1 : -1);
  else if (keys === "x") event.target.closest("tr")?.querySelector("[type=checkbox]")?.click();
  else if (target) target.matches("input, select") ? target.focus() : target.click();
  else return;
  event.preventDefault();
});

if (byId("keys-offer")) byId("keys-offer").hidden = false;
