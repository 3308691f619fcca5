// A summary, and the messages that it covers.

import { h } from "./dom.js";
import { badge, sessionLink } from "./widgets.js";

const KINDS = { summary: "Summary", rollup: "Rollup", excerpt: "Excerpt", nothing: "Nothing kept" };
const STANDINGS = {
  in_prompt: ["in the prompt", "violet"],
  rolled_up: ["rolled up into a later one", ""],
  still_live: ["its messages are still live", ""],
  dropped: ["from before /new", ""],
  unused: ["not in the prompt", ""],
};

export function summaryElement(key, cover) {
  const { first_turn: first, last_turn: last } = cover;
  const turns = first == null ? "" : first === last ? ` of turn ${first}` : ` of turns ${first}–${last}`;
  return h(
    "section.summary",
    h(
      "header",
      h("strong", KINDS[cover.kind] + turns),
      badge(...STANDINGS[cover.standing]),
      cover.is_owed && badge("stands in for a summary", "amber"),
      h("span.handle", sessionLink(key, cover.first_id, `m${cover.first_id}–m${cover.last_id}`)),
    ),
    cover.text && h("div.plain", { dir: "auto" }, cover.text),
  );
}
