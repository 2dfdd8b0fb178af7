// The mouse, a pen and fingers on a pane.

const WHEEL_STEP = 50;

/** A tool starts a drag: it gets the pane and the first event, and may return `move`, `end` and `cancel`. */
export const LOOKING_TOOLS = {
  locate(pane, first) {
    const move = (event) => {
      const point = pane.pointAt(event);
      for (const axis of [pane.plane.across, pane.plane.up]) pane.view.moveTo(axis, Math.floor(point[axis]));
    };
    move(first);
    return { move };
  },
  window(pane, last) {
    return {
      move(event) {
        pane.view.adjustWindow(pane.sequence, event.clientX - last.clientX, event.clientY - last.clientY);
        last = event;
      },
    };
  },
  pan(pane, first) {
    const held = pane.pointAt(first);
    return { move: (event) => hold(pane, held, event) };
  },
};

/** Shift the image so that the point `held` lies under the pointer. */
function hold(pane, held, event) {
  const point = pane.pointAt(event);
  for (const axis of [pane.plane.across, pane.plane.up]) pane.view.centre[axis] += held[axis] - point[axis];
  pane.view.changed();
}

function pinch(pane, fingers) {
  const span = () => {
    const [one, other] = fingers.values();
    const distance = Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1;
    return { distance, clientX: (one.clientX + other.clientX) / 2, clientY: (one.clientY + other.clientY) / 2 };
  };
  let last = span();
  const held = pane.pointAt(last);
  return {
    move() {
      const now = span();
      pane.view.magnify(now.distance / last.distance, held);
      hold(pane, held, (last = now));
    },
  };
}

export function attachGestures(pane, tools) {
  const { canvas, view } = pane;
  const fingers = new Map();
  let drag = null;
  let wheeled = 0;

  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => {
    if ([...fingers.values()].some((held) => held.pointerType === "pen")) return; // a palm beside the pen
    if (event.pointerType === "pen") fingers.clear();
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, event);
    drag?.cancel?.();
    const tool = event.button === 2 ? "window" : event.button === 1 || event.shiftKey ? "pan" : view.shown.tool;
    if (view.shown.plane !== pane.name) view.set({ plane: pane.name });
    drag = fingers.size > 1 ? pinch(pane, fingers) : tools[tool](pane, event);
  };
  canvas.onpointermove = (event) => {
    if (fingers.has(event.pointerId)) {
      fingers.set(event.pointerId, event);
      drag?.move?.(event);
    }
    view.pointer = { pane, point: pane.pointAt(event) };
    view.changed();
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!fingers.delete(event.pointerId)) return;
    drag?.end?.();
    drag = null;
  };
  canvas.onpointerleave = () => {
    view.pointer = null;
    view.changed();
  };
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (drag) return;
    const pixels = event.deltaY * (event.deltaMode ? WHEEL_STEP : 1);
    if (event.ctrlKey || event.metaKey) return view.magnify(Math.exp(-pixels / 300), pane.pointAt(event));
    wheeled += pixels; // A trackpad sends many small steps.
    if (Math.abs(wheeled) < WHEEL_STEP) return;
    view.scroll(-Math.sign(wheeled), pane.plane);
    wheeled = 0;
  }, { passive: false });
}
