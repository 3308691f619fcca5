import { get, post } from "../api.js";
import { h } from "../dom.js";
import { counted, moment } from "../format.js";
import { badge, button, confirm, emptyUnlessOff, heading, meta, paged, rows, whoAndWhere } from "../widgets.js";

function recurrence({ every_seconds: every, cron, timezone }) {
  if (every) return `every ${every % 3600 ? counted(every / 60, "minute") : counted(every / 3600, "hour")}`;
  return cron ? `cron ${cron} ${timezone ?? ""}`.trim() : "once";
}

export function schedules() {
  const row = ({ id, prompt, timing, next_at: next, session, person }) => {
    const question = {
      title: "Remove this schedule?",
      about: prompt,
      verb: "Remove",
      act: () => post("schedules/cancel", { id }),
    };
    return [
      h(
        "div",
        h("p.lead", prompt),
        meta(badge(recurrence(timing)), `Next ${moment(next)}`, whoAndWhere(person, session)),
      ),
      button("Remove", async () => (await confirm(question)) && list.refresh()),
    ];
  };
  const list = paged(
    (cursor) => get("schedules", { cursor }),
    (items) => rows(items, row),
    () => emptyUnlessOff("schedules", "No schedules", "Ask for one in a chat, such as “remind me every Friday at four”."),
  );
  return h("div.page", heading("Schedules", "Prompts that the agent will be sent later, in every chat."), list.element);
}
