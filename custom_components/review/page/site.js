// The worklist and the run's status, kept up to date with the server. It announces "worklist" and "status".

import { get } from "./api.js";
import { notice } from "./dom.js";

const POLL_MS = 1500;
const urgency = (row) => (!row.opens ? 2 : row.review === "yes" ? 0 : 1);

export const isReviewed = (row) => Boolean(row.decision) && !row.outdated;
export const isFinished = (item) => item.state === "done" || item.state === "simulated";

class Site extends EventTarget {
  status = {};
  #asked = 0;
  #shown = 0;

  async refresh() {
    const number = ++this.#asked;
    const worklist = await get("worklist");
    if (number < this.#shown) return;
    this.#shown = number;
    Object.assign(this, worklist);
    this.byName = new Map(this.cases.map((row) => [row.case, row]));
    this.ranked = [...this.cases].sort((a, b) => urgency(a) - urgency(b) || a.reliability - b.reliability);
    this.dispatchEvent(new Event("worklist"));
  }

  setStatus(status) {
    this.status = status;
    this.dispatchEvent(new Event("status"));
  }

  async poll() {
    try {
      const status = await get("status");
      if (status.stamp !== this.stamp) await this.refresh();
      this.setStatus(status);
      notice("server");
    } catch (error) {
      notice("server", error.message);
    }
    setTimeout(() => this.poll(), POLL_MS);
  }

  /** Call `listener` now, and whenever `event` is announced until `signal` ends. */
  watch(event, listener, signal) {
    this.addEventListener(event, listener, { signal });
    listener();
  }

  /** The first slice that is not finished, from the one after `name`'s slice `index` on and round to it. */
  nextSlice(name, index) {
    const { slices } = this.chain;
    const at = slices.findIndex((item) => item.case === name && item.slice === index);
    return [...slices.slice(at + 1), ...slices.slice(0, at + 1)].find((item) => !isFinished(item));
  }

  sliceAddress(item) {
    return `#/annotate/${this.byName.get(item.case).id}/${item.slice}`;
  }
}

export const site = new Site();
