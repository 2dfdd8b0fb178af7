// One case: its images, its figures, and the reader's decision.

import { decisionForm } from "./decision.js";
import { button, h } from "./dom.js";
import { site } from "./site.js";
import { View } from "./view.js";
import { viewer } from "./viewer.js";
import { REGIONS, capital, change, flagBadge, ml, visitName } from "./words.js";
import { caseLink, listedCases } from "./worklist.js";

export async function reviewScreen(signal, id) {
  const view = await View.open(id, "review", signal);
  const { facts } = view;
  if (!site.byName.has(facts.case)) await site.refresh();
  const row = site.byName.get(facts.case);
  if (row.status === "refused") throw new Error(`${row.case} is not segmented: ${row.message}.`);

  site.lastOpened = id;
  const listed = listedCases(id).filter((other) => other.opens);
  const at = listed.indexOf(row);
  const go = (steps) => () => (location.hash = listed[at + steps] ? `#/case/${listed[at + steps].id}` : "#/");
  const correct = () => (location.hash = `#/annotate/${id}/${view.numbered(2, view.cursor[2])}`);
  const form = decisionForm(facts, signal);
  const shortcuts = [
    ["A", "Accept", () => form.decide("accepted")],
    ["R", "Reject", () => form.decide("rejected")],
    ["N", "Next case", go(1)],
    ["P", "Previous case", go(-1)],
  ];
  const about = h(
    "div",
    {},
    h("h1", {}, row.case),
    h("p", { title: "The model's estimate of its own Dice score" }, `Reliability ${row.reliability?.toFixed(2) ?? "unknown"} `, flagBadge(row)),
    row.message && h(row.status === "flagged" ? "p.warn" : "p", {}, capital(row.message)),
    !facts.maps.includes("mask") && h("p.warn", {}, "Its mask was deleted. The next run makes it again."),
    facts.is_edited && h("p.warn", {}, "This mask was edited by hand. Its volumes are as of the last run."),
    volumes(row),
    examinations(row),
  );
  const actions = h(
    "div.actions",
    {},
    form.element,
    h(
      "div.row.wide",
      {},
      button("‹ Previous", go(-1), { disabled: at === 0, title: "P" }),
      button(at + 1 < listed.length ? "Next ›" : "Finish", go(1), { title: "N" }),
    ),
    h("p.dim", {}, `Case ${at + 1} of ${listed.length}`),
    site.chain && button("Correct this axial slice…", correct),
  );
  return h("section.case", {}, viewer(view, signal, { shortcuts }), h("aside", {}, about, actions));
}

function volumes(row) {
  const line = ([region, name]) =>
    h("tr", {}, h("td", {}, name), h("td.number", {}, `${ml(row[`${region}_ml`])} ml`), h("td.number.dim", { title: "Since the examination before" }, change(row[`${region}_change_ml`])));
  return h("table.figures", {}, REGIONS.map(line));
}

function examinations(row) {
  const visits = site.cases.filter((other) => row.patient && other.patient === row.patient);
  const line = (other) => {
    const name = visitName(other);
    const cells = REGIONS.map(([region]) => h("td.number", {}, ml(other[`${region}_ml`])));
    return h("tr", {}, h("td.name", {}, other === row ? h("strong", {}, name) : caseLink(other, name)), cells);
  };
  const headings = [h("th", {}, "Examination"), ["Whole", "Core", "Enh."].map((name) => h("th.number", {}, name))];
  return visits.length > 1 && h("table.figures", {}, h("tr", {}, headings), visits.map(line));
}
