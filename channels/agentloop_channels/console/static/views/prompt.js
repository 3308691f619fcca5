// The request that the next turn would send.

import { post } from "../api.js";
import { h, show } from "../dom.js";
import { shares } from "../figures.js";
import { counted, number } from "../format.js";
import { LEVELS, levelBadge } from "../messages.js";
import { badge, debounced, problem } from "../widgets.js";

const passage = ({ part, text, tokens }) => [
  part !== "History" && h("h4", part, h("span", counted(tokens, "token"))),
  h("pre.passage", text),
];

const sent = (message) =>
  h(
    "section.sent",
    h(
      "header",
      h("strong", message.role),
      message.role !== "system" && (levelBadge(message.level) || badge(`L0 ${LEVELS[0]}`)),
      message.images > 0 && badge(counted(message.images, "image")),
      h("span.handle", counted(message.tokens, "token")),
    ),
    message.passages.map(passage),
    message.tool_calls.map((call) => [h("h4", "Tool call"), h("pre", `${call.name} ${call.arguments}`)]),
  );

const tool = ({ name, description, parameters }) =>
  h(
    "details.call",
    h("summary", h("b", name), h("code", description)),
    h("pre", { tabindex: 0 }, `${description}\n\n${JSON.stringify(parameters, null, 2)}`),
  );

const request = (prompt) => [
  !prompt.fits && h("p.note.error", "This does not fit, so the turn would first shorten or clear older messages."),
  prompt.is_busy && h("p.note", "A turn is running or waiting, and will add to this."),
  h("h3", `About ${number(prompt.tokens)} tokens to ${prompt.model}`),
  h("div.breakdown", shares(prompt.shares, { withEmpty: true })),
  h("h3", counted(prompt.messages.length, "message")),
  prompt.messages.map(sent),
  prompt.tools.length > 0 && h("div", h("h3", counted(prompt.tools.length, "tool")), prompt.tools.map(tool)),
];

export async function nextPrompt({ key }) {
  const first = await post("prompt", { key });
  const text = h("input", { placeholder: "…", autocomplete: "off" });
  const role = h(
    "select",
    ["member", "owner"].map((each) => h("option", { selected: each === first.role }, each)),
  );
  const result = h("div.stack", request(first));
  let latest;
  const update = debounced(async () => {
    const asked = (latest = post("prompt", { key, text: text.value, role: role.value }));
    const content = await asked.then(request, problem);
    if (asked === latest) show(result, content);
  });
  const inputs = h(
    "div.trial",
    { oninput: update },
    h("label", "If the next message were", text),
    h("label", "from", role),
  );
  return h("div.stack", inputs, result);
}
