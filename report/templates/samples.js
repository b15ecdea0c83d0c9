// Steps and plays through the samples in their panel.

const PLAY_INTERVAL_MS = 250;
let playTimer = null;

function stepSample(step) {
  state.sample = (state.sample + step + scan.sampleCount) % scan.sampleCount;
  updateView();
}

function setPlaying(isPlaying) {
  clearInterval(playTimer);
  playTimer = isPlaying ? setInterval(stepSample, PLAY_INTERVAL_MS, 1) : null;
  $("play").textContent = isPlaying ? "Pause" : "Play";
}

$("play")?.addEventListener("click", () => setPlaying(playTimer === null));
for (const [id, step] of [["previous-sample", -1], ["next-sample", 1]]) {
  $(id)?.addEventListener("click", () => {
    setPlaying(false);
    stepSample(step);
  });
}
