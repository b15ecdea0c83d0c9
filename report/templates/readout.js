// The cursor and the drawn region, with their values. Users' text is set through textContent alone.

const formatHu = (value, digits) => (Number.isNaN(value) ? "not finite" : `${formatNumber(value, digits)} HU`);
let measured = {}; // The inputs of the region figures on screen, which are costly to compute.

function describePosition(pixel, index) {
  const { slice, row, column } = convertToVoxel(pixel);
  const label = state.section.maps.labels?.[index];
  const name = label ? ` · ${scan.labelNames[label] ?? `label ${label}`}` : "";
  return `Slice ${scan.slices[slice].number}, row ${row}, column ${column}${name}`;
}

function updateCursor() {
  const { width, height } = state.plane;
  const pixel = getCursorPixel();
  const index = pixel && pixel.y * width + pixel.x;
  for (const panel of panels) {
    const read = pixel && buildPanelReader(panel);
    panel.value.textContent = read ? formatHu(read(index), panel.scale === "std" ? 1 : 0) : "";
  }
  const values = panels.filter(({ key }) => ["input", "mean", "std"].includes(key));
  $("position").textContent = pixel ? describePosition(pixel, index) : "Point at a map or tap it to read its values.";
  $("values").textContent = pixel ? values.map(({ key, value }) => `${key} ${value.textContent}`).join(", ") : "";
  $("panels").classList.toggle("has-cursor", Boolean(pixel));
  if (pixel) setPercentages({ x: (pixel.x + 0.5) / width, y: (pixel.y + 0.5) / height });
}

function computeRegionMean(key, pixels) {
  const read = buildReader(state.section.maps, key);
  return read && pixels.reduce((sum, pixel) => sum + read(pixel), 0) / pixels.length;
}

/** Returns the 90% interval of the region's true mean, or the reason why there is none. */
function computeInterval(pixels, inputMean) {
  const { index, maps } = state.section;
  const { noise } = scan.slices[index];
  if (!noise) return "none exists without a prior for this measurement";
  if (noise.amplitude && state.isDrawing) return "…";
  const std = computeMeanStd(pixels, noise, buildReader(maps, "noise_level"), scan.shape, scan.frequencies);
  return [-1, 1].map((sign) => inputMean + sign * scan.intervalHalfWidth * std);
}

/** Returns the text of each field of the region's readout. */
function measureRegion(region) {
  const pixels = listRegionPixels(region, scan.shape[1], state.section.maps.padding);
  const area = scan.columnMm ? `, ${formatNumber(pixels.length * AXES.row.stepMm * AXES.column.stepMm, 1)} mm²` : "";
  const bounds = `rows ${region.top}–${region.bottom}, columns ${region.left}–${region.right}`;
  const extent = `${region.shape === "box" ? "Box" : "Ellipse"} in ${bounds}: ${pixels.length} pixels${area}`;
  if (!pixels.length) return { extent, flag: "The region lies outside the field of view." };
  const means = Object.fromEntries(["input", "mean", "truth"].map((key) => [key, computeRegionMean(key, pixels)]));
  const interval = computeInterval(pixels, means.input);
  const hasInterval = Array.isArray(interval);
  const isChanged = hasInterval && (means.mean < interval[0] || means.mean > interval[1]);
  return {
    ...Object.fromEntries(Object.entries(means).map(([key, hu]) => [key, hu === null ? "" : formatHu(hu, 1)])),
    extent,
    interval: hasInterval ? `${formatNumber(interval[0], 1)} to ${formatHu(interval[1], 1)}` : interval,
    flag: isChanged ? "The prior has changed it by more than noise explains." : "",
  };
}

function updateRegion() {
  const { plane, section, isDrawing } = state;
  const region = plane === PLANES.axial ? state.region : null;
  $("panels").dataset.region = region?.shape ?? "";
  $("region").hidden = !region;
  $("region-hint").hidden = plane === PLANES.axial;
  const inputs = { region, maps: section.maps, isDrawing };
  if (!region || Object.keys(inputs).every((name) => inputs[name] === measured[name])) return;
  measured = inputs;
  setPercentages({
    "region-left": region.left / plane.width,
    "region-top": region.top / plane.height,
    "region-width": (region.right - region.left + 1) / plane.width,
    "region-height": (region.bottom - region.top + 1) / plane.height,
  });
  const texts = measureRegion(region);
  for (const field of $("region").querySelectorAll("[data-field]")) field.textContent = texts[field.dataset.field] ?? "";
}

function updateOverlays() {
  if ($("panels").classList.toggle("stale", state.section?.plane !== state.plane)) return;
  updateCursor();
  updateRegion();
}

$("clear-region").addEventListener("click", clearRegion);
