// The window's preset, level and width.

function showWindowError(field, message) {
  for (const id of ["level", "width"]) $(id).ariaInvalid = id === field;
  $("window-error").textContent = message && `${message} The images keep level ${state.window.level}, width ${state.window.width}.`;
}

function showPreset() {
  const isCurrent = ([, { level, width }]) => level === state.window.level && width === state.window.width;
  $("preset").value = Object.entries(scan.presets).find(isCurrent)?.[0] ?? "";
}

function showWindow() {
  [$("level").value, $("width").value] = [state.window.level, state.window.width];
  showPreset();
  showWindowError(null, "");
}

function applyTypedWindow() {
  const [level, width] = [$("level").valueAsNumber, $("width").valueAsNumber];
  if (!Number.isFinite(level)) return showWindowError("level", "The level must be a number.");
  if (!(width >= scan.minWidth)) return showWindowError("width", `The width must be at least ${scan.minWidth} HU.`);
  state.window = { level, width };
  showPreset();
  showWindowError(null, "");
  drawPanels();
}

$("preset").addEventListener("input", () => {
  state.window = scan.presets[$("preset").value] ?? state.window;
  showWindow();
  drawPanels();
});
for (const id of ["level", "width"]) $(id).addEventListener("input", applyTypedWindow);
