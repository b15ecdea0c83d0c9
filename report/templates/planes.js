// Axial, coronal and sagittal sections through the slices.

const MAX_REFORMAT_ROWS = 2048;
const DECODE_BATCH_SIZE = 10;
const columnMm = scan.columnMm ?? 1;
const buildRange = (count) => Array.from({ length: count }, (_, index) => index);

/** Returns the slice at each row of a reformat, head first. Uneven slices keep their positions. */
function buildSliceAxis() {
  const positions = scan.slices.map((slice) => slice.positionMm);
  const extent = positions.at(-1) - positions[0];
  if (!(extent > 0)) return { indices: buildRange(positions.length).reverse(), stepMm: columnMm };
  const gaps = positions.slice(1).map((position, i) => position - positions[i]);
  const isEven = Math.max(...gaps) <= 1.05 * Math.min(...gaps);
  const stepCount = isEven ? gaps.length : Math.min(Math.ceil((4 * extent) / Math.min(...gaps)), MAX_REFORMAT_ROWS);
  const stepMm = extent / stepCount;
  let index = gaps.length;
  const indices = buildRange(stepCount + 1).map((row) => {
    const position = positions.at(-1) - row * stepMm;
    while (index > 0 && position < positions[index] - gaps[index - 1] / 2) index--;
    return index;
  });
  return { indices, stepMm };
}

/** `indices` maps each displayed pixel along an axis to the voxel coordinate called `name`. */
const AXES = {
  slice: { name: "slice", size: scan.slices.length, ...buildSliceAxis() },
  row: { name: "row", size: scan.shape[0], indices: buildRange(scan.shape[0]), stepMm: columnMm * scan.aspect },
  column: { name: "column", size: scan.shape[1], indices: buildRange(scan.shape[1]), stepMm: columnMm },
};

/** `marks` names the patient's directions at the left, right, top and bottom edge. */
function definePlane(normal, x, y, marks) {
  const [width, height] = [x.indices.length, y.indices.length];
  return { normal, x, y, marks, width, height, widthMm: width * x.stepMm, heightMm: height * y.stepMm };
}

const PLANES = {
  axial: definePlane(AXES.slice, AXES.column, AXES.row, "RLAP"),
  coronal: definePlane(AXES.row, AXES.column, AXES.slice, "RLSI"),
  sagittal: definePlane(AXES.column, AXES.row, AXES.slice, "APSI"),
};

/** Returns the section's maps by key, or null if `reportProgress` returns false to cancel. */
async function loadSection(plane, index, keys, reportProgress) {
  if (plane === PLANES.axial) return loadSlice(index, keys);
  keepsAllSlices = true;
  const completeKeys = [...new Set(keys)].filter((key) => scan.slices.every((_, i) => $(`map-${i}-${key}`)));
  const slices = [];
  for (let first = 0; first < scan.slices.length; first += DECODE_BATCH_SIZE) {
    if (!reportProgress(first)) return null;
    const batch = scan.slices.slice(first, first + DECODE_BATCH_SIZE);
    slices.push(...(await Promise.all(batch.map((_, i) => loadSlice(first + i, completeKeys)))));
  }
  const [start, stride] = plane === PLANES.coronal ? [index * scan.shape[1], 1] : [index, scan.shape[1]];
  const extractMap = (key) => {
    const steps = new Int32Array(plane.width * plane.height);
    plane.y.indices.forEach((slice, y) => {
      const source = slices[slice][key];
      for (let x = 0; x < plane.width; x++) steps[y * plane.width + x] = source[start + x * stride];
    });
    return steps;
  };
  return Object.fromEntries(completeKeys.map((key) => [key, extractMap(key)]));
}
