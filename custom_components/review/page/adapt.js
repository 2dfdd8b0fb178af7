// Running the chain on the finished slices, its verdict, and the next round.

import { request } from "./api.js";
import { button, fill, h } from "./dom.js";
import { progress } from "./progress.js";
import { isFinished, site } from "./site.js";
import { count } from "./words.js";

const CHAIN_COMMAND = `python -m monai.bundle run --config_file bundles/site_adaptation/configs/workflow.yaml \\
    --dataset_dir SCANS --output_dir SITE
python -m custom_components review --output_dir SITE`;

export function adaptScreen(signal) {
  if (!site.chain) {
    const why = "This folder holds a segmentation alone. To correct slices and adapt the model on them, run the chain into a new folder, and open that:";
    return h("section.adapt", {}, h("h1", {}, "Adapt the model"), h("p", {}, why), h("pre", {}, CHAIN_COMMAND));
  }
  const [slices, verdict, next] = [h("div.card"), h("div.card.verdict"), h("div.card")];
  let state;
  const show = () => {
    state = site.status.state;
    fill(slices, describeSlices(state === "running"));
    fill(verdict, site.chain.verdict && describeVerdict()).hidden = !site.chain.verdict;
    fill(next, offerRound(state === "running")).hidden = !site.chain.verdict;
  };
  site.watch("worklist", show, signal);
  site.watch("status", () => state !== site.status.state && show(), signal);
  return h("section.adapt", {}, h("h1", {}, "Adapt the model"), slices, progress(signal), verdict, next);
}

async function run(event, nextRound) {
  event.target.disabled = true;
  try {
    site.setStatus(await request("POST", "run", { next_round: nextRound }));
  } catch (error) {
    event.target.disabled = false;
    throw error;
  }
}

function describeSlices(isRunning) {
  const { slices, is_new: isNew, is_simulated: isSimulated, problems, verdict } = site.chain;
  const done = slices.filter(isFinished);
  const unsaved = slices.filter((item) => item.state === "started" || item.state === "changed").length;
  const isCutShort = ["stopped", "failed"].includes(site.status.state);
  const advice = isNew
    ? "Adapt fine-tunes the model on the finished slices, checks whether that helped, and makes all masks again. You can go on working meanwhile."
    : verdict ? "The model has been through all finished slices." : "Finish some slices first. Annotations in a dozen cases make a safe start.";
  return [
    h("h2", {}, `${done.length} of ${count(slices.length, "slice")} done, in ${count(new Set(done.map((item) => item.case)).size, "case")}`),
    isSimulated && h("p", {}, "These annotations are simulated from full labels."),
    !isRunning && h("p", {}, isCutShort ? "The last run did not reach its end." : advice),
    unsaved > 0 && h("p.warn", {}, `Changes on ${count(unsaved, "slice")} count only once you press Done there.`),
    problems.map((problem) => h("p.warn", {}, problem)),
    h(
      "div.row",
      {},
      button(isCutShort && !isNew ? "Resume" : "Adapt", (event) => run(event, false), {
        className: "primary",
        disabled: isRunning || !(isNew || isCutShort),
      }),
      done.length < slices.length && h("a", { href: "#/annotate" }, `Annotate the ${count(slices.length - done.length, "slice")} left`),
    ),
  ];
}

function describeVerdict() {
  const { before, after, use_after: useAfter, sentence } = site.chain.verdict;
  const score = (name, value) => h("div", {}, h("strong", {}, (100 * value).toFixed(1)), h("small", {}, name));
  return [
    h("h2", {}, useAfter ? "Verdict: the adapted model makes the masks" : "Verdict: the earlier model is kept"),
    site.chain.is_new && h("p.warn", {}, "This verdict is from before the latest changes to the annotations."),
    before != null && h("div.row.scores", {}, score("Dice before", before), "→", score("Dice after", after)),
    h("p", {}, sentence),
    site.status.state === "finished" &&
      h("p", {}, "The final masks keep the annotated slices exactly. ", h("a", { href: "#/" }, "Review them")),
  ];
}

function offerRound(isRunning) {
  const number = site.chain.rounds + 1;
  const left = site.chain.slices.filter((item) => !isFinished(item)).length;
  return [
    h("h2", {}, "Next round"),
    h("p", {}, "The latest model chooses as many slices again. Those that you have finished are kept."),
    left > 0 && h("p.dim", {}, `They come on top of the ${count(left, "slice")} left.`),
    button(`Choose slices for round ${number}`, (event) => run(event, true), { disabled: isRunning }),
  ];
}
