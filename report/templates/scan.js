// The page's data: the metadata from viewer_data.py, and slices that are decoded on demand.

const $ = (id) => document.getElementById(id);
const scan = JSON.parse($("scan").textContent);
const decodedSlices = new Map();
let keepsAllSlices = false; // Set by the first reformat, which needs every slice.

/** Returns the slice's decoded maps by key, with those of `keys` that the page holds for it. */
async function loadSlice(index, keys) {
  if (!decodedSlices.has(index)) {
    if (!keepsAllSlices) decodedSlices.clear();
    decodedSlices.set(index, {});
  }
  const maps = decodedSlices.get(index);
  const loadMap = async (key) => {
    const element = $(`map-${index}-${key}`);
    if (element) maps[key] ??= await unpackMap({ ...element.dataset, data: element.textContent }, scan.shape, maps.mean);
  };
  await loadMap("mean");
  await Promise.all([...new Set(keys)].map(loadMap));
  return maps;
}

/** Returns a function from a pixel's index to its value or NaN, or null if `maps` lacks `key`. */
function buildReader(maps, key) {
  const [steps, stepsPerUnit, missing] = [maps[key], scan.stepsPerUnit[key] ?? 1, scan.missing];
  return steps ? (index) => (steps[index] === missing ? NaN : steps[index] / stepsPerUnit) : null;
}
