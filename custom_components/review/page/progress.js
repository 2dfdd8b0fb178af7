// A run's progress, or why it failed.

import { request } from "./api.js";
import { button, fill, h } from "./dom.js";
import { site } from "./site.js";
import { capital, duration } from "./words.js";

const STAGES = {
  vista: "Making the first masks",
  selection: "Choosing slices to annotate",
  adaptation: "Learning from the annotations",
  final: "Making the final masks",
};

export function progress(signal) {
  const [title, left, bar] = [h("strong"), h("span.dim"), h("progress", { "aria-label": "Progress" })];
  const stop = button("Stop", async () => site.setStatus(await request("DELETE", "run")), {
    title: "The next run resumes where this one stops",
  });
  const element = h("div.progress", { role: "status" }, h("div.row", {}, title, left, stop), bar);

  site.watch("status", () => {
    const { state, stage, task, done, total, seconds, seconds_after: after, is_ours: isOurs, error } = site.status;
    element.hidden = state !== "running" && state !== "failed";
    element.classList.toggle("failed", state === "failed");
    bar.hidden = state === "failed";
    stop.hidden = !isOurs;
    const running = STAGES[stage] ?? (isOurs ? "Starting…" : "A run that was started elsewhere is using this folder");
    fill(title, state === "failed" ? "The run failed" : running);
    const isCounting = done < total;
    const time = seconds != null && `, about ${duration(seconds)} left${after ? `, then ${duration(after)} for the masks` : " in this step"}`;
    fill(left, error ?? (isCounting && [`${capital(task)}: ${done} of ${total}`, time]));
    if (isCounting) bar.value = done / total;
    else bar.removeAttribute("value");
  }, signal);
  return element;
}
