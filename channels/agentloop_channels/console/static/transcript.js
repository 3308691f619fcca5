// A stretch of a transcript that grows at either end, with its summaries and the start of the live window.

import { get } from "./api.js";
import { h, reconcile } from "./dom.js";
import { messageElement, toolCall } from "./messages.js";
import { summaryElement } from "./summaries.js";
import { button } from "./widgets.js";

const NOTHING = { messages: [], covers: [], cleared_to: 0, dropped_to: 0, previous_id: 0, has_later: false };

function joined(earlier, later) {
  const covers = new Map([...earlier.covers, ...later.covers].map((each) => [each.id, each]));
  const messages = [...earlier.messages, ...later.messages];
  return { ...later, messages, covers: [...covers.values()], previous_id: earlier.previous_id };
}

/** Each message with the results of its calls. A result whose call is not loaded stands alone. */
function withResults(messages) {
  const groups = [];
  for (const message of messages) {
    const group = groups.at(-1);
    const answers = (call, index) => call.id === message.tool_call_id && !group.results[index];
    const index = message.role === "tool" && group ? group.message.tool_calls.findIndex(answers) : -1;
    if (index < 0) groups.push({ message, results: [] });
    else group.results[index] = message;
  }
  return groups;
}

const divider = (text, kind) => h(`div.divider.${kind}`, h("span", text));

export class Transcript {
  element = h("div.transcript");
  stretch = NOTHING;
  isRunning = false;
  /** Other elements to show among the messages, as `{after, key, build}`. */
  inserts = [];

  constructor(key) {
    this.key = key;
  }

  async open(place = {}) {
    this.stretch = await get("transcript", { key: this.key, ...place });
  }

  /** Reads the end again, and keeps what is loaded before it. */
  async catchUp() {
    const end = await get("transcript", { key: this.key });
    const messages = this.stretch.messages.filter((each) => each.id <= end.previous_id);
    const covers = this.stretch.covers.filter((each) => each.last_id <= end.previous_id);
    this.stretch = messages.at(-1)?.id === end.previous_id ? joined({ ...this.stretch, messages, covers }, end) : end;
  }

  clear() {
    this.stretch = NOTHING;
  }

  draw() {
    const { messages, covers, cleared_to: clearedTo, dropped_to: droppedTo, has_later: hasLater } = this.stretch;
    const items = [];
    const add = (identity, build) => items.push([JSON.stringify(identity), build]);
    const addBetween = (low, high) => {
      const isHere = (mark) => mark > 0 && low <= mark && mark < high && !(high === Infinity && hasLater);
      if (isHere(droppedTo)) add("dropped", () => divider("New session: the model sees nothing above", "dropped"));
      if (isHere(clearedTo) && clearedTo > droppedTo) add("live", () => divider("Live window starts here", "live"));
      for (const each of this.inserts) if (low <= each.after && each.after < high) add(each.key, each.build);
    };
    let previousId = this.stretch.previous_id;
    if (previousId) add("earlier", () => button("Show earlier messages", () => this.#earlier(), "more"));
    const groups = withResults(messages);
    groups.forEach(({ message, results }, index) => {
      addBetween(previousId, message.id);
      const next = groups[index + 1]?.message;
      const cover = covers.find((each) => each.first_id <= message.id && message.id <= each.last_id);
      const isRunning = this.isRunning && !next && message.tool_calls.length > 0;
      add([message, results, isRunning, !cover], () => this.#message(message, results, isRunning, cover));
      if (cover && !(next?.id <= cover.last_id)) add(cover, () => summaryElement(this.key, cover));
      previousId = message.id;
    });
    addBetween(previousId, Infinity);
    if (hasLater) add("later", () => button("Show later messages", () => this.#later(), "more"));
    reconcile(this.element, items);
  }

  #message(message, results, isRunning, cover) {
    const element =
      message.role === "tool"
        ? h("article.message", toolCall(this.key, { name: message.name ?? "tool", arguments: "" }, message))
        : messageElement(this.key, message, results, isRunning);
    element.classList.toggle("covered", Boolean(cover));
    return element;
  }

  async #earlier() {
    const scroller = this.element.closest(".scroller");
    const earlier = await get("transcript", { key: this.key, before: this.stretch.messages[0].id });
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    this.stretch = joined(earlier, this.stretch);
    this.draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  async #later() {
    this.stretch = joined(
      this.stretch,
      await get("transcript", { key: this.key, after: this.stretch.messages.at(-1).id }),
    );
    this.draw();
  }
}
