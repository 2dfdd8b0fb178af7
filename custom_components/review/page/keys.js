// Keyboard shortcuts, and the list that explains them.

import { ask, h } from "./dom.js";

const POINTER = [
  ["Wheel", "Change slice"],
  ["Ctrl + wheel, or pinch", "Zoom"],
  ["Right drag", "Window and level"],
  ["Shift + drag, or two fingers", "Pan"],
];
const REPEATING = ["↑", "↓", "+", "-", "[", "]", "Ctrl+Z", "Ctrl+Y"];
const NAMES = { ArrowUp: "↑", ArrowDown: "↓", PageUp: "↑", PageDown: "↓", " ": "Space", "=": "+" };

function nameOf({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const name = NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key);
  if ((ctrlKey || metaKey) && !altKey) return name === "Z" && shiftKey ? "Ctrl+Y" : `Ctrl+${name}`; // both are AltGr
  return name;
}

/** Each shortcut is [key, what it does, function]. */
export function listen(shortcuts, signal) {
  addEventListener("keydown", (event) => {
    const name = nameOf(event);
    const isTyping = event.target.matches("textarea, input[type=search]") || document.querySelector("dialog");
    const isPressing = ["Enter", "Space"].includes(name) && event.target.matches("button, a, input");
    const action = name === "?" ? () => explain(shortcuts) : shortcuts.find(([key]) => key === name)?.[2];
    if (isTyping || isPressing || !action) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.includes(name)) action();
  }, { signal });
  // A control that was clicked gives up the focus, so that Space and Enter stay shortcuts.
  addEventListener("click", (event) => event.detail && event.target.closest("button, a, input")?.blur(), { signal });
}

export function explain(shortcuts) {
  const rows = [...POINTER, ...shortcuts].map(([key, meaning]) => h("div", {}, h("kbd", {}, key), meaning));
  ask([h("h2", {}, "Mouse and keys"), h("div.keys", {}, rows)], { close: "Close" });
}
