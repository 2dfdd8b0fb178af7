// The top bar, and which screen the address shows.

import { adaptScreen } from "./adapt.js";
import { annotateScreen } from "./annotate.js";
import { fill, h, notice } from "./dom.js";
import { reviewScreen } from "./review.js";
import { isFinished, site } from "./site.js";
import { worklistScreen } from "./worklist.js";

const SCREENS = { "": worklistScreen, case: reviewScreen, annotate: annotateScreen, adapt: adaptScreen };
const route = () => location.hash.slice(2).split("/");
let leaving = new AbortController();

function showTop() {
  const [name] = route();
  const slices = site.chain?.slices ?? [];
  const tab = (to, label, note, isCurrent = name === to) =>
    h("a", { href: `#/${to}`, "aria-current": isCurrent ? "page" : "false" }, label, Boolean(note) && h("small", {}, note));
  const tabs = [
    tab("", "Cases", site.cases.length, name === "" || name === "case"),
    site.chain && tab("annotate", "Annotate", slices.length > 0 && `${slices.filter(isFinished).length}/${slices.length}`),
    tab("adapt", "Adapt", site.status.state === "running" && "running"),
  ];
  const top = document.getElementById("top");
  const content = [
    h("nav", {}, tabs),
    h("span.site", {}, site.is_phantoms ? "Generated phantoms, not patients" : site.name),
    h("span.dim.caveat", {}, "Research software, not a medical device"),
  ];
  if (content.some((element, at) => !element.isEqualNode(top.children[at]))) fill(top, content);
}

/** A screen is a function of a signal that ends when it is left, and of the rest of the address. */
async function showScreen() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [name, ...rest] = route();
  const screen = document.getElementById("screen");
  showTop();
  fill(screen, h("p.empty", {}, "Opening…"));
  try {
    const content = await (SCREENS[name] ?? worklistScreen)(signal, ...rest);
    if (!signal.aborted) fill(screen, content);
  } catch (error) {
    if (!signal.aborted) fill(screen, h("p.empty", {}, error.message, " ", h("a", { href: "#/" }, "Back to the cases")));
  }
}

addEventListener("unhandledrejection", (event) => notice("error", event.reason.message));
addEventListener("hashchange", () => notice("error"));
site.addEventListener("status", showTop);
site.addEventListener("worklist", showTop);
site.addEventListener("worklist", () => {
  addEventListener("hashchange", showScreen);
  showScreen();
}, { once: true });
site.poll();
