import { get } from "../api.js";
import { h } from "../dom.js";
import { savings, shares } from "../figures.js";
import { compact, cost, counted, duration, number } from "../format.js";
import { promptPlot } from "../plots.js";
import { summaryElement } from "../summaries.js";
import { Transcript } from "../transcript.js";
import { badge, card, empty, href, meta, paged, sessionLink, tabs } from "../widgets.js";
import { nextPrompt } from "./prompt.js";

async function transcriptPane({ key, at }) {
  const transcript = new Transcript(key);
  await transcript.open({ around: at });
  transcript.draw();
  const placed = new ResizeObserver(() => {
    const scroller = transcript.element.parentElement;
    if (!scroller?.clientHeight) return;
    placed.disconnect();
    const found = [...scroller.querySelectorAll("[data-id]")].find((each) => Number(each.dataset.id) >= Number(at));
    if (found && found.dataset.id === at) found.classList.add("target");
    scroller.scrollTop = found ? found.offsetTop - scroller.clientHeight / 2 : scroller.scrollHeight;
  });
  placed.observe(transcript.element);
  return transcript.element;
}

function summariesPane({ key }) {
  return paged(
    (cursor) => get("summaries", { key, cursor }),
    (items) =>
      h(
        "div.stack",
        items.map((each) => summaryElement(key, each)),
      ),
    () => empty("No summaries yet", "They are written when the session is idle or crowded, and on /compact."),
  ).element;
}

const PANES = new Map([
  ["transcript", ["Transcript", transcriptPane]],
  ["prompt", ["Next prompt", nextPrompt]],
  ["summaries", ["Summaries", summariesPane]],
]);

function sidebar({ key, status, points, savings: saved, tasks }) {
  const turnLink = (point) => sessionLink(key, point.message_id, `Turn ${point.turn}`);
  const size = h("span", `${number(status.context_tokens)} of ${compact(status.prompt_budget)} tokens`);
  const task = (each) => h("p.task", badge(each.outcome ?? "running"), sessionLink(each.session, null, each.task));
  return h(
    "aside",
    card(
      "Prompt size over turns",
      points.length ? promptPlot(points, turnLink) : h("p.muted", "No turn has called a model yet."),
    ),
    card(["What the prompt holds", size], shares(status.shares)),
    card("Tokens saved by compaction", savings(saved)),
    tasks.length > 0 && card("Subagents", tasks.map(task)),
  );
}

export async function session(values) {
  const { key } = values;
  const tab = PANES.has(values.tab) ? values.tab : "transcript";
  const [title, build] = PANES.get(tab);
  const [glance, content] = await Promise.all([get("session", { key }), build(values)]);
  const { status } = glance;
  const about = meta(
    glance.is_group ? "Group" : glance.person !== key && glance.person && h("bdi", glance.person),
    glance.parent && ["Subagent of ", sessionLink(glance.parent)],
    `Model ${status.model}`,
    counted(status.live_messages, "live message"),
    status.unanswered ? "Working" : `Idle for ${duration(status.idle_seconds)}`,
    status.spent.usage.cost != null &&
      `Cost ${cost(status.spent.usage.cost, status.spent.calls, status.spent.unpriced_calls)}`,
    glance.has_resume_note && badge("resume note waiting", "violet"),
  );
  const choices = [...PANES].map(([name, [text]]) => [text, href("session", { key, tab: name }), name === tab]);
  const toLive = glance.cleared_to > 0 && sessionLink(key, glance.cleared_to + 1, "Go to live window");
  return h(
    "div.page.session",
    h("header", h("h1", h("a", { href: href("sessions") }, "Sessions"), h("bdi", key)), about),
    h(
      "section.pane",
      h("div.bar", tabs("Parts of the session", choices), toLive),
      h("div.scroller", { tabindex: 0, role: "region", "aria-label": title }, content),
    ),
    sidebar(glance),
  );
}
