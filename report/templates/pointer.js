// Mouse, pen and touch on the panels: read, draw, pan, pinch and wheel.

const DRAG_THRESHOLD_PX = 4;
const WHEEL_STEP_PX = 40;
const WHEEL_ZOOM_PX = 300; // The wheel distance that doubles the zoom.
const pointers = new Map(); // The last frame point of each pressed pointer.
let gesture = null;
let wheelDistance = 0;

function getEventPoint(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
}

/** Returns the pixel nearest to a frame point. */
function findPixel([x, y]) {
  const toIndex = (fraction, size) => clamp(Math.floor(fraction * size), 0, size - 1);
  return {
    x: toIndex((x - viewport.left) / viewport.width, state.plane.width),
    y: toIndex((y - viewport.top) / viewport.height, state.plane.height),
  };
}

function handlePointerDown(event) {
  if (event.button > 1 || event.target.closest("button")) return;
  if (event.button === 1) event.preventDefault(); // The middle button would start autoscroll.
  event.currentTarget.setPointerCapture(event.pointerId);
  const point = getEventPoint(event);
  pointers.set(event.pointerId, point);
  const isPan = $("tool").value === "pan" || event.shiftKey || event.button === 1 || state.plane !== PLANES.axial;
  const isPinch = pointers.size > 1;
  gesture = { isPan: isPan || isPinch, hasMoved: isPinch, anchor: findPixel(point), x: event.clientX, y: event.clientY };
}

/** One finger of a pinch has moved from `previous` to `point`, while `other` stays fixed. */
function applyPinch(previous, point, other) {
  const measureDistance = ([x, y]) => Math.hypot((x - other[0]) * FRAME_RATIO, y - other[1]) || 1e-3;
  const [x, y] = [0, 1].map((i) => (previous[i] + other[i]) / 2);
  setZoom((viewport.zoom * measureDistance(point)) / measureDistance(previous), x, y);
}

function handlePointerMove(event) {
  const point = getEventPoint(event);
  const previous = pointers.get(event.pointerId);
  if (previous) {
    gesture.hasMoved ||= Math.hypot(event.clientX - gesture.x, event.clientY - gesture.y) > DRAG_THRESHOLD_PX;
    if (!gesture.hasMoved) return;
    pointers.set(event.pointerId, point);
    const other = [...pointers.values()].find((each) => each !== point);
    if (other) applyPinch(previous, point, other);
    if (gesture.isPan) {
      const [dx, dy] = [0, 1].map((i) => (point[i] - previous[i]) / pointers.size);
      panTo(viewport.left + dx, viewport.top + dy);
    } else {
      state.isDrawing = true;
      setRegion(gesture.anchor, findPixel(point));
    }
  }
  state.hover = event.pointerType === "touch" ? null : findPixel(point);
  updateOverlays();
}

function handlePointerEnd(event) {
  if (!pointers.delete(event.pointerId)) return;
  if (event.type === "pointerup" && !gesture.hasMoved) markPixel(gesture.anchor);
  if (event.pointerType === "touch") state.hover = null;
  state.isDrawing = false;
  updateOverlays();
}

function handlePointerLeave() {
  state.hover = null;
  updateOverlays();
}

/** A mouse wheel moves one slice a notch, and a touchpad's small steps accumulate. */
function handleWheel(event) {
  const distance = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_STEP_PX);
  if (event.ctrlKey || event.metaKey) {
    event.preventDefault();
    setZoom(viewport.zoom * 2 ** (-distance / WHEEL_ZOOM_PX), ...getEventPoint(event));
  } else if (state.plane.normal.size > 1) {
    event.preventDefault();
    wheelDistance += distance;
    if (Math.abs(wheelDistance) < WHEEL_STEP_PX) return;
    selectSection(getSectionIndex() - Math.sign(wheelDistance));
    wheelDistance = 0;
  }
}

for (const { frame } of panels) {
  frame.addEventListener("pointerdown", handlePointerDown);
  frame.addEventListener("pointermove", handlePointerMove);
  frame.addEventListener("pointerup", handlePointerEnd);
  frame.addEventListener("pointercancel", handlePointerEnd);
  frame.addEventListener("pointerleave", handlePointerLeave);
  frame.addEventListener("wheel", handleWheel, { passive: false });
}
