// Accepting, rejecting and commenting on the mask that is being shown.

import { get, request } from "./api.js";
import { ask, carefulButton, fill, h, notice } from "./dom.js";
import { site } from "./site.js";

const MAX_COMMENT = 2000;
const TYPING_PAUSE_MS = 1500;

export function decisionForm(facts, signal) {
  let review = facts.review;
  let saving = Promise.resolve();
  let [timer, unsaved] = [0, 0];
  const current = (key) => (review.outdated ? "" : review[key]);
  const decide = (decision) => save(() => decision);
  const toggle = (label, decision, title) =>
    carefulButton(label, () => save(() => (current("decision") === decision ? "" : decision)), { className: decision, title });
  const buttons = { accepted: toggle("Accept", "accepted", "A"), rejected: toggle("Reject", "rejected", "R") };
  const comment = h("textarea", { placeholder: "Comment", "aria-label": "Comment", maxLength: MAX_COMMENT, rows: 3 });
  const [state, earlier] = [h("p.dim.saved", { role: "status" }), h("p.warn")];
  const isTyped = () => comment.value.trim() !== current("comment");
  const saveComment = () => isTyped() && save(() => current("decision"));

  function show() {
    for (const [decision, one] of Object.entries(buttons)) one.setAttribute("aria-pressed", current("decision") === decision);
    const when = new Date(review.decided).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    fill(state, current("decided") ? `Saved: ${review.decision || "no decision"}, ${when}` : "Not reviewed yet");
    const was = `The mask has changed since it was ${review.decision || "commented on"}${review.comment ? `: “${review.comment}”` : "."}`;
    fill(earlier, was).hidden = !review.outdated;
  }

  /** Saves go one after the other, so `decision` is a function that is asked when its turn comes. */
  function save(decision) {
    clearTimeout(timer);
    unsaved++;
    saving = saving
      .then(() => send(decision()))
      .catch((error) => {
        fill(state, "Not saved");
        notice("review", `Your review of ${facts.case} is not saved. ${error.message}`);
      })
      .finally(() => unsaved--);
  }

  async function send(decision) {
    if (decision === current("decision") && !isTyped()) return;
    try {
      const body = { decision, comment: comment.value, revision: review.revision, subject: facts.subject };
      review = await request("PUT", `cases/${facts.id}/review`, body);
    } catch (error) {
      if (error.status !== 409) throw error;
      const now = await get(`cases/${facts.id}`);
      if (String(now.subject) !== String(facts.subject)) throw new Error(`${error.message} Reload the page to see it.`);
      review = now.review;
      const other = `${review.decision || "no decision"}${review.comment && `, “${review.comment}”`}`;
      const answers = { theirs: "Keep that review", mine: "Replace it with mine" };
      if ((await ask(`${facts.case} was reviewed in another tab: ${other}.`, answers)) === "mine") return send(decision);
      comment.value = current("comment");
    }
    notice("review", review.warning);
    show();
    site.refresh();
  }

  comment.value = current("comment");
  comment.onchange = saveComment;
  comment.onkeydown = (event) => event.key === "Escape" && comment.blur();
  comment.oninput = () => {
    fill(state, "Saving…");
    clearTimeout(timer);
    timer = setTimeout(() => (isTyped() ? saveComment() : show()), TYPING_PAUSE_MS);
  };
  signal.addEventListener("abort", saveComment);
  addEventListener("beforeunload", (event) => (unsaved || isTyped()) && event.preventDefault(), { signal });
  show();
  return { decide, element: h("div.decision", {}, earlier, h("div.row.wide", {}, Object.values(buttons)), comment, state) };
}
