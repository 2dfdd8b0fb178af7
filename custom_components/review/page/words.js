// How figures and states are worded.

import { h } from "./dom.js";

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const ml = (value) => value?.toFixed(1) ?? "";
export const change = (value) => (value == null ? "" : `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`);
export const duration = (seconds) => (seconds < 55 ? `${Math.ceil(seconds / 5) * 5} s` : `${Math.round(seconds / 60)} min`);

export const visitName = ({ visit, case: name }) => (/^\d+$/.test(visit) ? `visit ${visit}` : (visit ?? name));

export const REGIONS = [["wt", "Whole tumour"], ["tc", "Tumour core"], ["et", "Enhancing"]];

export const SLICE_STATES = {
  open: "To do",
  started: "Started",
  changed: "Changed since Done",
  done: "Done",
  simulated: "Simulated",
};

export function flagBadge(row) {
  if (row.status === "refused") return h("span.badge.bad", {}, "Not segmented");
  if (row.status === "flagged") return h("span.badge.warn", {}, "Scans look wrong");
  return row.review === "yes" && h("span.badge.warn", {}, "Check closely");
}

export function decisionBadge({ decision, outdated }) {
  if (outdated) return h("span.badge.warn", {}, decision ? `Outdated (was ${decision})` : "Outdated comment");
  return decision && h(`span.badge.${decision === "accepted" ? "good" : "bad"}`, {}, capital(decision));
}
