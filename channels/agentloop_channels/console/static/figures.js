// What fills a prompt, and what compaction saved.

import { h } from "./dom.js";
import { counted, number } from "./format.js";

const TONES = [
  [/^Instructions/, "slate"],
  [/^Tools/, "blue"],
  [/^Digest/, "violet"],
  [/^L0/, "teal"],
  [/^L\d/, "rose"],
];

const toneOf = (part) => TONES.find(([pattern]) => pattern.test(part))?.[1] ?? "amber";
const line = (label, value, kind = "") => h(`div.${kind}`, h("dt", label), h("dd", value));

export function shares(all, { withEmpty = false } = {}) {
  const slice = ({ part, tokens }) => {
    const element = h(`i.${toneOf(part)}`, { title: part });
    element.style.flexGrow = tokens;
    return element;
  };
  const filled = all.filter((each) => each.tokens > 0);
  const lines = (withEmpty ? all : filled).map(({ part, tokens }) =>
    line([h(`i.${toneOf(part)}`), part], number(tokens), tokens ? "" : "muted"),
  );
  return [h("div.shares", { "aria-hidden": "true" }, filled.map(slice)), h("dl.sums", lines)];
}

export function savings(saved) {
  return [
    h(
      "dl.sums",
      line("Left out of prompts", number(saved.left_out_tokens)),
      line(`Spent on its own ${counted(saved.own_calls, "call")}`, number(-saved.own_tokens || 0)),
      line("Saved, net", number(saved.net_tokens), "total"),
    ),
    h(
      "details.method",
      h("summary", "How this is counted"),
      h(
        "p",
        "For each call of a turn: the estimated tokens of the messages that compaction had cleared or shortened, less " +
          "the digest that stood for them, and never more than the model had room for. What /new dropped does not " +
          "count. The input and output of every call that wrote a summary are then taken off. These are tokens, not " +
          "money: a provider's cache would have made many of them cheap.",
      ),
    ),
  ];
}
