import { get, pause, post } from "../api.js";
import { refreshAttention, tray } from "../approvals.js";
import { h, reconcile } from "../dom.js";
import { markdown } from "../markdown.js";
import { Transcript } from "../transcript.js";
import { badge, empty, sessionLink, toast } from "../widgets.js";
import { composer } from "./composer.js";

const IDLE_MILLISECONDS = 1000;
const BUSY_MILLISECONDS = 40;
const NEAR_END_PIXELS = 80;

const note = ({ kind, command, markdown: pieces }) =>
  h(`div.note.${kind}`, command && h("code.said", command), markdown(pieces));

function pending(activity, draft, isEmpty) {
  const queued = (text) => h("article.message.user.queued", h("div.plain", text));
  const written = () => h("article.message.assistant.draft", { "aria-busy": "true" }, markdown(draft));
  const task = (text) => h("p.task", badge("subagent", "busy"), h("span", text));
  const welcome = () => empty("Talk to your agent", "You are its owner here. Type / to see the commands.");
  return [
    ...(isEmpty && !activity.is_busy ? [["welcome", welcome]] : []),
    ...(draft.length ? [[JSON.stringify(draft), written]] : []),
    ...(activity.is_busy && !draft.length ? [["working", () => h("p.working", badge("Working", "busy"))]] : []),
    ...activity.queued.map((text, index) => [`queued ${index} ${text}`, () => queued(text)]),
    ...activity.tasks.map((text, index) => [`task ${index} ${text}`, () => task(text)]),
  ];
}

export async function chat(_, signal) {
  const [first, commands] = await Promise.all([get("chat"), get("commands")]);
  const transcript = new Transcript(first.key);
  const tail = h("div.transcript");
  const log = h("div.column", { role: "log" }, transcript.element, tail);
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Conversation" }, log);
  const inspect = h("span", sessionLink(first.key, null, "Inspect this session"));
  let [mark, lastNote, isPinned, wake] = [null, 0, true, () => {}];
  let sessionId = first.activity.session_id;

  const toEnd = () => isPinned && scroller.scrollTo(0, scroller.scrollHeight);
  const input = composer(commands, async (text) => {
    await post("chat", { text });
    isPinned = true;
    wake();
  });

  async function apply(state) {
    const { activity } = state;
    const hasNews = activity.mark !== mark || state.notes.length || activity.is_busy !== transcript.isRunning;
    if (sessionId && sessionId !== activity.session_id) transcript.inserts = [];
    sessionId = activity.session_id;
    if (activity.mark !== mark) {
      await (activity.last_id ? transcript.catchUp() : transcript.clear());
      mark = activity.mark;
    }
    for (const each of state.notes) {
      transcript.inserts.push({ after: each.after ?? activity.last_id, key: each.id, build: () => note(each) });
      lastNote = each.id;
    }
    transcript.isRunning = activity.is_busy;
    if (hasNews) transcript.draw();
    // A reply is stored a moment before its draft is dropped.
    const isStored = JSON.stringify(transcript.stretch.messages.at(-1)?.markdown) === JSON.stringify(state.draft);
    reconcile(tail, pending(activity, isStored ? [] : state.draft, !activity.last_id && !lastNote));
    input.showStop(activity.is_busy || activity.tasks.length > 0);
    inspect.hidden = !activity.last_id;
    toEnd();
  }

  async function follow(state) {
    let woken;
    const arm = () => (woken = new Promise((resolve) => (wake = resolve)));
    arm();
    while (!signal.aborted) {
      const isBusy = state?.activity.is_busy;
      await Promise.race([pause(isBusy ? BUSY_MILLISECONDS : IDLE_MILLISECONDS), woken]);
      arm();
      if (signal.aborted || (document.hidden && !isBusy)) continue;
      try {
        state = await get("chat", { version: isBusy ? state.version : null, note: lastNote });
        await apply(state);
        if (state.activity.is_busy && !state.draft.length) await refreshAttention();
      } catch (error) {
        if (state && !signal.aborted) toast(error.message);
        state = null;
      }
    }
  }

  await apply(first);
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    isPinned = isNearEnd || (isPinned && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  new ResizeObserver(toEnd).observe(scroller);
  addEventListener("keydown", (event) => event.key === "Escape" && input.stop(), { signal });
  follow(first);
  return h("div.chat", h("header.bar", h("h1", "Chat"), inspect), scroller, h("div.column.dock", tray, input.element));
}
