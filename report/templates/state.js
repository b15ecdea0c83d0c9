// What the reader has selected. Input handlers change it and call updateView or updateOverlays.

const state = {
  plane: PLANES.axial,
  /** All three sections pass through this voxel. Its slice is an index into scan.slices. */
  voxel: { slice: scan.firstSlice, row: scan.shape[0] >> 1, column: scan.shape[1] >> 1 },
  isVoxelMarked: false,
  /** The {x, y} under the mouse, which takes precedence over the marked voxel. */
  hover: null,
  /** A shape with inclusive bounds on the axial plane, and the corner from which it was drawn. */
  region: null,
  isDrawing: false,
  sample: 0,
  window: scan.window,
  /** The {plane, index, sample, maps} on screen, which lags the selection during decoding. */
  section: null,
};

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const getSectionIndex = () => state.voxel[state.plane.normal.name];

function selectSection(index) {
  const { name, size } = state.plane.normal;
  state.voxel[name] = clamp(index, 0, size - 1);
  updateView();
}

function convertToVoxel({ x, y }) {
  const { plane, voxel } = state;
  return { ...voxel, [plane.x.name]: plane.x.indices[x], [plane.y.name]: plane.y.indices[y] };
}

/** A slice that is too thin for a row of its own maps to the row of the next one below it. */
function getMarkedPixel() {
  const { plane, voxel } = state;
  const [x, y] = [plane.x, plane.y].map(({ name, indices }) => {
    if (name !== "slice") return voxel[name];
    const first = indices.findIndex((index) => index <= voxel.slice);
    return (first + indices.lastIndexOf(indices[first])) >> 1;
  });
  return { x, y };
}

function markPixel(pixel) {
  Object.assign(state, { voxel: convertToVoxel(pixel), isVoxelMarked: true });
}

const getCursorPixel = () => state.hover ?? (state.isVoxelMarked ? getMarkedPixel() : null);

function setRegion(anchor, corner) {
  const [left, right] = [anchor.x, corner.x].sort((a, b) => a - b);
  const [top, bottom] = [anchor.y, corner.y].sort((a, b) => a - b);
  state.region = { shape: $("tool").value === "box" ? "box" : "ellipse", left, right, top, bottom, anchor };
}

function clearRegion() {
  state.region = null;
  updateOverlays();
}
