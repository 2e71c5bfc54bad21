// Steps through the frames that the server computed with the real policies.

const story = JSON.parse(document.getElementById("story").textContent);
const form = document.getElementById("controls");
const { policy, frame: slider, play, step, score } = form.elements;
const FRAME_MS = 250;
let timer;

function fill(name, rows) {
  const chart = document.getElementById(`chart-${name}`);
  chart.dataset.spec = JSON.stringify({ ...JSON.parse(chart.dataset.spec), datasets: { rows } });
}

function show() {
  const at = slider.valueAsNumber;
  const frame = story.frames[policy.value][at];
  fill("beliefs", story.arms.map((arm, i) => {
    const [mean, low, high] = frame.beliefs[i];
    return { arm, mean, low, high, bound: frame.bounds[i], truth: story.truth[i] };
  }));
  fill("choices", story.audiences.flatMap((audience, row) => story.arms.map((arm, i) => {
    const weight = frame.weights[row][i];
    const star = story.best[row] === i ? " ★" : "";
    return { audience, arm, weight, label: `${Math.round(100 * weight)}%${star}` };
  })));
  fill("regret", Object.entries(story.frames).flatMap(([name, frames]) =>
    frames.slice(0, at + 1).map(({ regret }, i) => (
      { policy: name, regret, visitors: i * story.step, chosen: name === policy.value }
    ))));
  score.value = `${(at * story.step).toLocaleString("en-GB")} visitors, ${frame.clicks} clicks`;
  for (const text of form.querySelectorAll("[data-about]")) {
    text.hidden = text.dataset.about !== policy.value;
  }
  // This is what the charts listen for.
  document.dispatchEvent(new Event("htmx:afterSettle"));
}

function pause() {
  timer = clearInterval(timer);
  play.textContent = "Play";
}

function advance() {
  slider.stepUp();
  if (slider.value === slider.max) pause();
  show();
}

play.addEventListener("click", () => {
  if (timer) return pause();
  if (slider.value === slider.max) slider.value = 0;
  timer = setInterval(advance, FRAME_MS);
  play.textContent = "Pause";
});
step.addEventListener("click", () => {
  pause();
  advance();
});
form.addEventListener("input", show);
show();
