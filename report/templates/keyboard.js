// Keys on a focused panel.

const KEY_ZOOM_FACTOR = Math.SQRT2;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const COMMANDS = {
  PageUp: () => selectSection(getSectionIndex() + 1),
  PageDown: () => selectSection(getSectionIndex() - 1),
  "+": () => zoomAtCursor(viewport.zoom * KEY_ZOOM_FACTOR),
  "=": () => COMMANDS["+"](),
  "-": () => zoomAtCursor(viewport.zoom / KEY_ZOOM_FACTOR),
  0: () => setZoom(1),
  Escape: clearRegion,
};
let keyboardRegion = null; // The region that Shift and an arrow continue to resize.

function moveCursor([dx, dy], extendsRegion) {
  const { plane, voxel } = state;
  const start = getMarkedPixel();
  for (const [{ name, size }, step] of [[plane.x, dx], [plane.y, plane.y === AXES.slice ? -dy : dy]]) {
    voxel[name] = clamp(voxel[name] + step, 0, size - 1);
  }
  Object.assign(state, { hover: null, isVoxelMarked: true });
  const isDrawing = extendsRegion && plane === PLANES.axial;
  if (isDrawing) setRegion(state.region && state.region === keyboardRegion ? state.region.anchor : start, getMarkedPixel());
  keyboardRegion = isDrawing ? state.region : null;
  revealPixel(getMarkedPixel());
  updateOverlays();
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in ARROWS) moveCursor(ARROWS[event.key], event.shiftKey);
  else if (event.key in COMMANDS) COMMANDS[event.key]();
  else return;
  event.preventDefault();
}

for (const { frame } of panels) frame.addEventListener("keydown", handleKeyDown);
