// The list of cases, least reliable first.

import { choice, fill, h } from "./dom.js";
import { progress } from "./progress.js";
import { isFinished, isReviewed, site } from "./site.js";
import { REGIONS, capital, change, count, decisionBadge, flagBadge, ml, visitName } from "./words.js";

const FILTERS = {
  All: () => true,
  "To review": (row) => row.opens && !isReviewed(row),
  Accepted: (row) => isReviewed(row) && row.decision === "accepted",
  Rejected: (row) => isReviewed(row) && row.decision === "rejected",
  "Not segmented": (row) => row.status === "refused",
};
const wanted = { filter: "All", search: "" };
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** The cases that the search and the filter leave, in the list's order. The case `kept` stays whatever they say. */
export function listedCases(kept) {
  const words = folded(wanted.search).split(/\s+/);
  return site.ranked.filter((row) => {
    const text = folded([row.case, row.patient, row.visit, row.message, row.comment].join(" "));
    return row.id === kept || (FILTERS[wanted.filter](row) && words.every((word) => text.includes(word)));
  });
}

export function worklistScreen(signal) {
  const [body, summary, empty] = [h("tbody"), h("p.summary"), h("p.empty")];
  const set = (change) => {
    Object.assign(wanted, change);
    show();
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search names and comments",
    "aria-label": "Search",
    value: wanted.search,
    oninput: () => set({ search: search.value }),
  });
  const options = Object.keys(FILTERS).map((name) => [name, name]);
  const filter = choice("Show", options, () => wanted.filter, (name) => set({ filter: name }));
  const lines = new Map(); // Unchanged rows keep their elements, and the list its place.

  function lineFor(row, visits) {
    const key = JSON.stringify([row, visits]);
    if (!lines.has(key)) lines.set(key, caseRow(row, visits));
    return lines.get(key);
  }

  function show() {
    const rows = listedCases();
    const visits = Map.groupBy(site.cases.filter((row) => row.patient), (row) => row.patient);
    fill(body, rows.map((row) => lineFor(row, visits.get(row.patient) ?? [])));
    fill(empty, !rows.length && (site.cases.length ? "No case matches." : "No case has been segmented yet."));
    fill(summary, summarise());
    filter.show();
  }
  site.watch("worklist", show, signal);

  const headings = [
    h("th", {}, "Case"),
    h("th", { title: "The model's estimate of its own Dice score" }, "Reliability"),
    h("th", {}, "Flags"),
    REGIONS.map(([, name]) => h("th.number", {}, `${name}, ml`)),
    h("th", {}, "Review"),
  ];
  const table = h("table.cases", {}, h("thead", {}, h("tr", {}, headings)), body);
  const scroller = h("div.scroller", {}, table, empty);
  requestAnimationFrame(() => body.querySelector(".last")?.scrollIntoView({ block: "center" }));
  return h("section.worklist", {}, progress(signal), h("div.row", {}, search, filter, summary), scroller);
}

function summarise() {
  const masks = site.cases.filter((row) => row.opens);
  const refused = site.cases.filter(FILTERS["Not segmented"]).length;
  const left = site.chain?.slices.filter((item) => !isFinished(item)).length;
  return [
    `${masks.filter(isReviewed).length} of ${masks.length} reviewed`,
    refused > 0 && ` · ${refused} not segmented`,
    left > 0 && [" · ", h("a", { href: "#/annotate" }, `${count(left, "slice")} to annotate`)],
  ];
}

export function caseLink(row, text = row.case) {
  return row.opens ? h("a", { href: `#/case/${row.id}` }, text) : h("span", {}, text);
}

/** The patient's `visits` are in the order of time wherever their names tell it, and only then have changes. */
function otherVisits(row, visits) {
  const at = visits.indexOf(row);
  const groups = visits.some((visit) => visit.wt_change_ml != null)
    ? { Earlier: visits.slice(0, at), Later: visits.slice(at + 1) }
    : { "Same patient": visits.filter((visit) => visit !== row) };
  return Object.entries(groups).map(([name, group]) => {
    const links = group.map((visit, number) => [number ? ", " : " ", caseLink(visit, visitName(visit))]);
    return group.length > 0 && h("small", {}, `${name}:`, links);
  });
}

function caseRow(row, visits) {
  const volume = ([region]) => {
    const since = change(row[`${region}_change_ml`]);
    return h("td.number", {}, ml(row[`${region}_ml`]), since && h("small", { title: "Since the examination before" }, since));
  };
  const open = (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = `#/case/${row.id}`;
  };
  return h(
    "tr",
    row.opens ? { className: row.id === site.lastOpened ? "opens last" : "opens", onclick: open } : {},
    h("td.name", {}, caseLink(row), otherVisits(row, visits)),
    h("td", {}, row.reliability?.toFixed(2)),
    h("td", {}, flagBadge(row), row.message && h("small", {}, capital(row.message))),
    REGIONS.map(volume),
    h("td", {}, decisionBadge(row), row.comment && h("small.comment", {}, row.comment)),
  );
}
