// Calls that wait for an owner, wherever they were made. They show on every view.

import { get, post } from "./api.js";
import { h, reconcile } from "./dom.js";
import { moment } from "./format.js";
import { commitButton, toast } from "./widgets.js";

export const tray = h("div.approvals", { "aria-live": "polite" });
export const pairingCount = h("span.count");

function request(question) {
  const answer = (approved) => async () => {
    await post("approvals/answer", { id: question.id, approved }).finally(refreshAttention);
    toast(`${approved ? "Approved" : "Denied"} request ${question.id}.`);
    (document.querySelector(".composer textarea") ?? document.querySelector("main")).focus();
  };
  const until = moment(question.expires_at);
  return h(
    "section.approval",
    { "aria-label": `Request ${question.id}` },
    h("div", h("strong", "Approval needed"), h("span.muted", ` until ${until}`)),
    h("pre", { tabindex: 0 }, question.text.replace(/^```\n|\n```$/g, "")),
    h("div.actions", commitButton("Deny", answer(false)), commitButton("Approve", answer(true), "primary")),
  );
}

export async function refreshAttention() {
  const { questions, pairing_requests: waiting } = await get("attention");
  reconcile(
    tray,
    questions.map((each) => [each.id, () => request(each)]),
  );
  pairingCount.textContent = waiting || "";
}
