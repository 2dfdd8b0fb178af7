// Building elements. Text only ever becomes text nodes, so no name or comment can be taken for markup.

/** An element from "tag.class.class", its properties, and its children. Children that are false or null are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export function button(label, onclick, properties = {}) {
  return h("button", { type: "button", onclick, ...properties }, label);
}

/** One for which a double click counts once. */
export function carefulButton(label, onclick, properties) {
  return button(label, (event) => event.detail < 2 && onclick(), properties);
}

/** Buttons of which one is pressed. Each option is [value, label, tooltip]. Call `show` when the value has changed. */
export function choice(name, options, get, set) {
  const buttons = options.map(([value, label, title = ""]) => button(label, () => set(value), { title }));
  const element = h("div.choice", { role: "group", "aria-label": name }, buttons);
  element.show = () => buttons.forEach((one, at) => one.setAttribute("aria-pressed", options[at][0] === get()));
  element.show();
  return element;
}

export function swatch(colour) {
  const element = h("span.swatch");
  element.style.background = `rgb(${colour})`;
  return element;
}

/** A question that must be answered. Resolves to the key of the answer; Escape gives the first. */
export function ask(content, answers) {
  const keys = Object.keys(answers);
  const buttons = keys.map((key) => button(answers[key], () => dialog.close(key)));
  const dialog = h("dialog", {}, h("div", {}, content), h("div.row", {}, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue || keys[0]);
    };
  });
}

const notices = new Map();

/** Show a problem across the top of the page until its `topic` is given no text. */
export function notice(topic, text) {
  if (text) notices.set(topic, text);
  else notices.delete(topic);
  const element = document.getElementById("notice");
  fill(element, [...notices.values()].map((line) => h("p", {}, line))).hidden = !notices.size;
}
