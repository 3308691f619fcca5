// Where a message is typed. What has not been sent yet outlasts a reload.

import { h, show } from "../dom.js";
import { button, commitButton } from "../widgets.js";

const UNSENT = "agentloop-unsent";

export function composer(commands, say) {
  const field = h("textarea", { rows: 1, placeholder: "Message", "aria-label": "Message", autofocus: true });
  const hints = h("div.hints");
  const stop = commitButton("Stop", () => say("/stop").then(() => field.focus()));
  const send = button("Send", submit, "primary");

  function write(text) {
    field.value = text;
    changed();
  }

  function changed() {
    sessionStorage.setItem(UNSENT, field.value);
    const choose = (name) => () => {
      write(`/${name} `);
      field.focus();
    };
    const fitting = Object.entries(commands).filter(([name]) => field.value && `/${name}`.startsWith(field.value));
    show(
      hints,
      fitting.map(([name, about]) => button([h("code", `/${name}`), h("span", about)], choose(name), "quiet")),
    );
  }

  async function submit() {
    const text = field.value;
    if (!text.trim()) return;
    field.value = "";
    field.focus();
    try {
      await say(text);
    } catch (error) {
      field.value = text + field.value;
      throw error;
    } finally {
      changed();
    }
  }

  field.addEventListener("input", changed);
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      send.click();
    }
  });
  write(sessionStorage.getItem(UNSENT) ?? "");
  const keys = h("p.keys", "Enter sends · Shift+Enter adds a line · Esc stops");
  return {
    element: h("div", hints, h("div.composer", field, stop, send), keys),
    stop: () => stop.hidden || stop.click(),
    showStop: (isShown) => (stop.hidden = !isShown),
  };
}
