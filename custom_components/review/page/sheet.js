// One axial slice that is being corrected: its undo history, and saving it after every stroke.
// Until the server has a stroke, the browser's storage holds it, so that it outlasts a reload and the server.

import { get, request } from "./api.js";
import { ask, notice } from "./dom.js";
import { site } from "./site.js";

const RETRY_MS = 2000;
const unsaved = new Set();
const isSame = (one, other) => one.every((level, at) => level === other[at]);
const heldPrefix = (facts) => `${site.key}/${facts.id}/${facts.subject[1]}/`;

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

export const allSaved = () => Promise.all([...unsaved].map((sheet) => sheet.saving));

/** The numbers of the case's slices that have strokes which never reached the server. */
export function heldSlices(facts) {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(heldPrefix(facts)));
  return keys.map((key) => Number(key.split("/").at(-1)));
}

function toRuns(levels) {
  const runs = [];
  for (const level of levels) {
    if (runs.at(-2) === level) runs[runs.length - 1]++;
    else runs.push(level, 1);
  }
  return runs;
}

function fillFromRuns(levels, runs) {
  for (let at = 0, start = 0; at < runs.length; at += 2) levels.fill(runs[at], start, (start += runs[at + 1]));
}

export class Sheet {
  undone = [];
  saving = Promise.resolve();
  #isDirty = false;

  /** `levels` are part of the view's mask, which must fill the grid. `stored` is the server's description of the slice. */
  constructor(view, stored) {
    const { facts } = view;
    const [z, area] = [view.numbered(2, stored.slice), facts.shape[0] * facts.shape[1]];
    Object.assign(this, { view, z, number: stored.slice, levels: view.volumes.mask.data.subarray(z * area, (z + 1) * area) });
    this.path = `cases/${facts.id}/slices/${this.number}`;
    this.key = heldPrefix(facts) + this.number;
    this.mask = this.levels.slice();
    this.#adopt(stored);
    const held = JSON.parse(localStorage.getItem(this.key));
    if (held) {
      fillFromRuns(this.levels, held.runs);
      this.stored = { ...stored, revision: held.revision };
      this.history.push(this.levels.slice());
      this.save();
    }
  }

  get isSaved() {
    return !unsaved.has(this);
  }

  #adopt(stored) {
    this.stored = stored;
    if (stored.runs) fillFromRuns(this.levels, stored.runs);
    else this.levels.set(this.mask);
    this.history ??= [];
    if (!this.history.length || !isSame(this.levels, this.history.at(-1))) this.history.push(this.levels.slice());
    this.view.changed();
  }

  /** End a stroke. */
  commit() {
    if (isSame(this.levels, this.history.at(-1))) return;
    this.history.push(this.levels.slice());
    this.undone = [];
    this.save();
  }

  abandon() {
    this.levels.set(this.history.at(-1));
    this.view.changed();
  }

  undo() {
    if (this.history.length < 2) return;
    this.undone.push(this.history.pop());
    this.abandon();
    this.save();
  }

  redo() {
    if (!this.undone.length) return;
    this.history.push(this.undone.pop());
    this.abandon();
    this.save();
  }

  #hold() {
    localStorage.setItem(this.key, JSON.stringify({ revision: this.stored.revision, runs: toRuns(this.history.at(-1)) }));
  }

  save() {
    this.#isDirty = true;
    if (this.isSaved) {
      unsaved.add(this);
      this.saving = this.#keepSaving();
    }
    this.#hold();
    this.view.changed();
  }

  async #keepSaving() {
    while (this.#isDirty) {
      this.#isDirty = false;
      try {
        await this.#send(false);
        this.#hold();
        notice(this.key);
      } catch (error) {
        this.#isDirty = true;
        notice(this.key, `Your last strokes are not saved yet; this browser holds them until they are. ${error.status ? error.message : ""}`);
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
    localStorage.removeItem(this.key);
    unsaved.delete(this);
    this.view.changed();
  }

  /** Resolves to whether this tab's version is now the saved one. */
  async #send(done) {
    const { facts } = this.view;
    const body = { runs: toRuns(this.history.at(-1)), done, revision: this.stored.revision, scan: facts.subject[1] };
    try {
      this.stored = await request("PUT", this.path, body);
      return true;
    } catch (error) {
      if (error.status !== 409) throw error;
      const now = await get(`cases/${facts.id}`);
      if (now.subject[1] !== facts.subject[1]) throw error;
      const theirs = now.slices.find((one) => one.slice === this.number) ?? unlisted(this.number);
      const answers = { theirs: "Show that version", mine: "Replace it with mine" };
      const isKept = (await ask(`${error.message} Whichever you choose, Undo brings back the other.`, answers)) === "theirs";
      const mine = this.history.at(-1);
      this.#adopt(theirs);
      if (isKept) return false;
      this.history.push(mine);
      this.abandon();
      return this.#send(done);
    }
  }

  /** Make it an annotation. Resolves to whether it now is one. */
  async finish() {
    await this.saving;
    return this.#send(true);
  }

  /** Back to the draft, and no longer an annotation. */
  async reset() {
    await this.saving;
    this.#adopt(await request("DELETE", this.path, { revision: this.stored.revision }));
  }
}

/** The description of a slice that the server knows nothing of. */
export const unlisted = (number) => ({ slice: number, is_chosen: false, state: "open", revision: "", runs: null });
