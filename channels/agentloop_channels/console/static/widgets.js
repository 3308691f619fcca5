// Small parts that the views share.

import { get, queryOf } from "./api.js";
import { h, show } from "./dom.js";
import { consequential } from "./misclicks.js";

export const href = (view, values = {}) => `#/${view}${queryOf(values) && "?"}${queryOf(values)}`;
export const sessionLink = (key, at, text = key) => h("a", { href: href("session", { key, at }) }, h("bdi", text));
export const whoAndWhere = (person, key, at) => [
  person && person !== key && [h("bdi", person), " in "],
  sessionLink(key, at),
];
export const badge = (text, tone = "") => h(`span.badge.${tone}`, text);
export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p", hint));

/** The empty view of a list that a built-in extension fills. It says so if that extension is off. */
export function emptyUnlessOff(extension, title, hint) {
  const element = empty(title, hint);
  const sayOff = () =>
    show(element, h("strong", title), h("p", `The ${extension} extension is off: it is in disabled_extensions.`));
  get("attention").then(
    (state) => state.disabled_extensions.includes(extension) && sayOff(),
    () => {}, // The frame shows that the agent does not answer.
  );
  return element;
}

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const meta = (...items) =>
  h(
    "div.meta",
    items.map((item) => item && h("span", item)),
  );
export const card = (title, ...content) => h("section.card", h("h2", title), content);

export const heading = (title, about, ...controls) =>
  h("header.heading", h("div", h("h1", title), about && h("p", about)), controls);

export function tabs(label, choices) {
  const link = ([text, target, current]) => h("a", { href: target, "aria-current": current && "page" }, text);
  return h("nav.tabs", { "aria-label": label }, choices.map(link));
}

export const toasts = h("div.toasts", { role: "status" });

export function toast(text) {
  const element = toasts.appendChild(h("div.toast", text));
  setTimeout(() => element.remove(), 5000);
}

/** A button that does one thing at a time, and says so if that fails. */
export function button(text, action, kind = "") {
  const element = h(`button.${kind}`, { type: "button" }, text);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message);
    }
    element.ariaBusy = null;
  });
  return element;
}

/** A button whose action cannot be taken back, and is not confirmed first. */
export const commitButton = (text, action, kind) => consequential(button(text, action, kind));

/**
 * Asks before `act` runs, with a text to edit if `value` is given. Resolves to whether it was tried, since a refusal
 * can also mean that the page is out of date.
 */
export function confirm({ title, about, value, verb, act }) {
  const field = value != null && h("textarea", { rows: 4, "aria-label": title, required: true }, value);
  const trouble = h("div");
  const dialog = h("dialog", { "aria-label": title });
  const accept = consequential(h(field ? "button.primary" : "button.danger", verb));
  let wasTried = false;
  const submit = async (event) => {
    event.preventDefault();
    if (accept.ariaBusy) return;
    accept.ariaBusy = "true";
    wasTried = true;
    try {
      await act(field.value);
      dialog.close();
    } catch (error) {
      show(trouble, problem(error));
    }
    accept.ariaBusy = null;
  };
  const choices = [button("Cancel", () => dialog.close()), accept];
  dialog.append(
    h("form", { onsubmit: submit }, h("h2", title), h("p", about), field, trouble, h("div.actions", choices)),
  );
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(wasTried);
    }),
  );
}

export function debounced(action, milliseconds = 200) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

/** It keeps its text in the address, so that Back and a reload return to the same results. */
export function searchBox(label, view, values, onSearch) {
  const box = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    maxlength: 300,
    value: values.query,
  });
  const search = () => {
    if (!box.isConnected) return;
    values.query = box.value;
    history.replaceState(null, "", href(view, values));
    onSearch();
  };
  box.addEventListener("input", debounced(search));
  return box;
}

/** One page at a time of what `load(cursor)` returns. `start` and `onTurn` have the cursors up to a page. */
export function paged(load, render, whenEmpty, start = [null], onTurn = () => {}) {
  const element = h("div.paged", { tabindex: -1 });
  let cursors = start;
  let latest;

  async function open(trail) {
    const request = (latest = load(trail.at(-1)));
    const page = await request.catch((error) => error);
    if (request !== latest) return;
    if (page instanceof Error) return show(element, problem(page));
    if (!page.items.length && trail.length > 1) return open(trail.slice(0, -1));
    cursors = trail;
    if (element.isConnected) onTurn(trail);
    const previous = button("Previous", () => turnTo(trail.slice(0, -1)));
    const next = button("Next", () => turnTo([...trail, page.next]));
    previous.disabled = trail.length === 1;
    next.disabled = !page.next;
    const pager = h("nav.pager", { "aria-label": "Pages" }, previous, h("span", `Page ${trail.length}`), next);
    show(element, page.items.length ? render(page.items) : whenEmpty(), !(previous.disabled && next.disabled) && pager);
  }

  async function turnTo(trail) {
    await open(trail);
    element.focus({ preventScroll: true });
    element.scrollIntoView();
  }

  async function refresh() {
    await open(cursors);
    element.focus({ preventScroll: true });
  }

  open(cursors);
  return { element, restart: () => open([null]), refresh };
}

export const rows = (items, row) =>
  h(
    "ul.rows",
    items.map((item) => h("li", row(item))),
  );
