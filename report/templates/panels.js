// Draws the section on screen: each panel's image, colour bar, label outlines and edge marks.

const panels = scan.panels.map((panel, index) => {
  const element = $("panels").children[index];
  const parts = ["frame", "map", "value", "bar", "ticks", "absent"].map((name) => [name, element.querySelector(`.${name}`)]);
  const rgba = Uint8ClampedArray.from(scan.colours[panel.scale]);
  return { ...panel, ...Object.fromEntries(parts), element, rgba };
});

const formatNumber = (value, digits) => value.toFixed(digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−");

function listMapKeys({ key, operands }, sample) {
  return operands ?? [key === "sample" ? `sample_${sample}` : key];
}

/** Like buildReader, for the values that the panel shows. */
function buildPanelReader(panel) {
  const { maps, sample } = state.section;
  const readers = listMapKeys(panel, sample).map((key) => buildReader(maps, key));
  const [first, second] = readers;
  if (readers.includes(null)) return null;
  return second ? (index) => first(index) - second(index) : first;
}

function getColourLimits(panel) {
  const { level, width } = state.window;
  return panel.limits ?? [level - width / 2, level + width / 2];
}

function drawMap(panel) {
  const { plane } = state.section;
  const read = buildPanelReader(panel);
  panel.element.hidden = !read && plane !== PLANES.axial;
  panel.absent.hidden = Boolean(read);
  const image = new ImageData(plane.width, plane.height);
  if (read) {
    const [pixels, colours] = [image.data, panel.rgba].map((bytes) => new Uint32Array(bytes.buffer));
    const [low, high] = getColourLimits(panel);
    const gain = 256 / (high - low);
    for (let i = 0; i < pixels.length; i++) {
      const position = (read(i) - low) * gain;
      if (!Number.isNaN(position)) pixels[i] = colours[clamp(position, 0, 255) | 0];
    }
  }
  Object.assign(panel.map, { width: plane.width, height: plane.height });
  panel.map.getContext("2d").putImageData(image, 0, 0);
}

function drawColourBar(panel) {
  const [low, high] = getColourLimits(panel);
  panel.bar.getContext("2d").putImageData(new ImageData(panel.rgba, 256), 0, 0);
  [low, (low + high) / 2, high].forEach((hu, i) => {
    panel.ticks.children[i].textContent = formatNumber(hu, 2).replace(/\.?0+$/, "") + (i === 2 ? " HU" : "");
  });
}

/** Traces the pixel edges between different labels. */
function drawOutlines() {
  const { plane, maps } = state.section;
  const { width, height } = plane;
  const getLabel = (x, y) => (x >= 0 && x < width && y >= 0 && y < height ? maps.labels[y * width + x] : 0);
  let path = "";
  for (let y = 0; $("outlines").checked && y <= height; y++) {
    for (let x = 0; x <= width; x++) {
      if (getLabel(x, y) !== getLabel(x - 1, y)) path += `M${x} ${y}v1`;
      if (getLabel(x, y) !== getLabel(x, y - 1)) path += `M${x} ${y}h1`;
    }
  }
  $("outline-path").setAttribute("d", path);
  $("outline-path").parentElement.setAttribute("viewBox", `0 0 ${width} ${height}`);
}

function drawPanels() {
  panels.forEach(drawColourBar);
  if (!state.section) return;
  panels.forEach(drawMap);
  if ($("outlines")) drawOutlines();
  for (const { frame } of panels) {
    frame.querySelectorAll(".mark").forEach((mark, i) => (mark.textContent = state.section.plane.marks[i]));
  }
}

$("outlines")?.addEventListener("input", drawPanels);
