// Keeps the section on screen equal to the selected one, and starts the viewer.

const getSelection = () => ({ plane: state.plane, index: getSectionIndex(), sample: state.sample });
const isSelected = (section) => Object.entries(getSelection()).every(([name, value]) => section?.[name] === value);
let isLoading = false;

function showSectionControls() {
  const { normal } = state.plane;
  const index = getSectionIndex();
  const number = normal === AXES.slice ? scan.slices[index].number : index;
  Object.assign($("slice"), { max: normal.size - 1, value: index, disabled: normal.size === 1, ariaValueText: number });
  $("slice-label").textContent = normal.name[0].toUpperCase() + normal.name.slice(1);
  $("slice-number").textContent = number;
}

async function loadSelection() {
  const selection = getSelection();
  const { plane, index, sample } = selection;
  const keys = [...panels.flatMap((panel) => listMapKeys(panel, sample)), "labels"];
  if (plane === PLANES.axial) keys.push("padding", "noise_level");
  const maps = await loadSection(plane, index, keys, (count) => {
    $("status").textContent = `Decoding slice ${count + 1} of ${scan.slices.length}…`;
    return state.plane !== PLANES.axial;
  });
  if (!maps || plane !== state.plane) return;
  state.section = { ...selection, maps };
  if (scan.sampleCount) $("sample-number").textContent = sample + 1;
  drawPanels();
  updateOverlays();
}

/** Sections that a fast drag has already passed are never decoded. */
async function updateView() {
  showSectionControls();
  if (isLoading) return;
  $("viewer").ariaBusy = isLoading = true;
  try {
    while (!isSelected(state.section)) await loadSelection();
    $("status").textContent = "";
  } catch (error) {
    $("status").textContent = `The maps could not be decoded (${error.message}).`;
    throw error;
  } finally {
    $("viewer").ariaBusy = isLoading = false;
  }
}

function selectPlane() {
  Object.assign(state, { plane: PLANES[$("plane").value], hover: null });
  updateOverlays();
  setZoom(viewport.zoom);
  revealPixel(getMarkedPixel());
  updateView();
}

function selectNearestDetailSlice() {
  const measureDistance = (index) => Math.abs(index - state.voxel.slice);
  const indices = buildRange(scan.slices.length).filter((index) => scan.slices[index].hasDetail);
  selectSection(indices.sort((a, b) => measureDistance(a) - measureDistance(b))[0]);
}

function applyLayoutControls() {
  Object.assign($("panels").dataset, { tool: $("tool").value, columns: $("columns").value });
}

/** A browser may restore old values to the controls on Back, so they are set from the state. */
function showControls() {
  $("plane").value = Object.keys(PLANES).find((name) => PLANES[name] === state.plane);
  showWindow();
  showSectionControls();
  applyLayoutControls();
  setZoom(viewport.zoom);
}

$("slice").addEventListener("input", () => selectSection($("slice").valueAsNumber));
$("plane").addEventListener("input", selectPlane);
for (const id of ["tool", "columns"]) $(id).addEventListener("input", applyLayoutControls);
for (const { absent } of panels) absent.addEventListener("click", selectNearestDetailSlice);
addEventListener("pageshow", showControls);
if (matchMedia("(pointer: coarse)").matches) $("tool").value = "pan"; // So that a swipe scrolls the page.
showControls();
updateView();
