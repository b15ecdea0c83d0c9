// The zoom and pan that all panels share, and the scale bar. Lengths are fractions of the frame.

const MAX_ZOOM = 32;
const FRAME_RATIO = clamp(PLANES.axial.widthMm / PLANES.axial.heightMm, 0.75, 2);
const viewport = { zoom: 1, left: 0, top: 0, width: 1, height: 1 };

function setPercentages(values) {
  for (const [name, value] of Object.entries(values)) $("panels").style.setProperty(`--${name}`, `${100 * value}%`);
}

/** Sets the zoom, and keeps the image point under the frame's point (x, y) where it is. */
function setZoom(zoom, x = 0.5, y = 0.5) {
  const [u, v] = [(x - viewport.left) / viewport.width, (y - viewport.top) / viewport.height];
  const ratio = state.plane.widthMm / state.plane.heightMm / FRAME_RATIO;
  viewport.zoom = clamp(zoom, 1, MAX_ZOOM);
  viewport.width = viewport.zoom * Math.min(1, ratio);
  viewport.height = viewport.width / ratio;
  panTo(x - u * viewport.width, y - v * viewport.height);
}

/** An image that is larger than the frame covers it, and a smaller one is centred. */
function panTo(left, top) {
  const constrain = (offset, size) => (size > 1 ? clamp(offset, 1 - size, 0) : (1 - size) / 2);
  const { width, height, zoom } = viewport;
  Object.assign(viewport, { left: constrain(left, width), top: constrain(top, height) });
  setPercentages({ left: viewport.left, top: viewport.top, width, height });
  $("zoom").value = Math.log2(zoom);
  $("zoom-factor").textContent = $("zoom").ariaValueText = `${zoom.toFixed(1)}×`;
  $("panels").classList.toggle("zoomed", zoom > 1);
  updateScaleBar();
  updateSmoothing();
}

function getFramePoint({ x, y }) {
  const { left, top, width, height } = viewport;
  return [left + ((x + 0.5) / state.plane.width) * width, top + ((y + 0.5) / state.plane.height) * height];
}

/** Centres the pixel if it lies outside the frame. */
function revealPixel(pixel) {
  const [x, y] = getFramePoint(pixel);
  if (Math.min(x, y) < 0 || Math.max(x, y) > 1) panTo(viewport.left + 0.5 - x, viewport.top + 0.5 - y);
}

/** Zooms about the marked voxel if there is one, and else about the frame's centre. */
function zoomAtCursor(zoom) {
  setZoom(zoom, ...(state.isVoxelMarked ? getFramePoint(getMarkedPixel()).map((value) => clamp(value, 0, 1)) : []));
}

function updateScaleBar() {
  const frameMm = state.plane.widthMm / viewport.width;
  const decade = 10 ** Math.floor(Math.log10(frameMm / 3));
  const lengthMm = decade * [5, 2, 1].find((factor) => factor === 1 || factor * decade <= frameMm / 3);
  setPercentages({ "scale-bar": lengthMm / frameMm });
  for (const bar of document.querySelectorAll(".scale-bar")) bar.textContent = `${+lengthMm.toPrecision(1)} mm`;
}

/** Enlarged pixels show as squares. Reduced ones are blended, or noise would look coarser. */
function updateSmoothing() {
  const screenPixels = $("panels").firstElementChild.clientWidth * viewport.width * devicePixelRatio;
  $("panels").classList.toggle("pixelated", screenPixels > 2 * state.plane.width);
}

$("panels").style.setProperty("--frame-ratio", FRAME_RATIO);
$("zoom").max = Math.log2(MAX_ZOOM);
$("zoom").addEventListener("input", () => zoomAtCursor(2 ** $("zoom").valueAsNumber));
new ResizeObserver(updateSmoothing).observe($("panels").firstElementChild);
