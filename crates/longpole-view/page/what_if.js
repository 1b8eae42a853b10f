// A slider for each of the path's candidates, and the run time that they predict.
import { IS_SHARED_FILE, ask, askOnce, element, oneAtATime, problem, restate, statedNumbers } from "./base.js";
import { duration, figure, percent } from "./numbers.js";
import { CLASS_COLUMN, NAME_COLUMN, table, timeColumn } from "./table.js";

/** A shared file has a prediction for each of these. */
const FACTORS = [1, 1.1, 1.25, 1.5, 2, 3, 5, 10, Infinity];

const factorWords = (step) => (step === 0 ? "as it is" : FACTORS[step] === Infinity ? "free" : `${FACTORS[step]}×`);

async function predict(steps) {
  if (!IS_SHARED_FILE) return ask("prediction", { scales: steps.map((step) => 1 / FACTORS[step]) });
  const moved = Math.max(0, steps.findIndex(Boolean));
  return (await askOnce("predictions"))[moved][steps[moved]];
}

export async function whatIf() {
  const {
    candidates,
    what_if: { baseline_ns: baseline },
  } = await askOnce("path");
  if (candidates.length === 0) return problem("Nothing on the critical path can be sped up by name.");
  const steps = candidates.map((_, at) => (FACTORS[statedNumbers("faster")[at]] ? statedNumbers("faster")[at] : 0));
  const figures = element("div", { class: "cards figures", "aria-live": "polite" });
  const showFigures = (predicted) =>
    figures.replaceChildren(
      figure("As recorded", baseline, duration, "less the cost of tracing"),
      figure("Predicted", predicted, duration, `${(baseline / Math.max(1, predicted)).toFixed(2)} times as fast`),
      figure("Won", baseline - predicted, duration, `${percent(1 - predicted / baseline)} of the run`),
    );
  const update = oneAtATime(async () => {
    figures.ariaBusy = "true";
    const predicted = steps.some(Boolean) ? predict(steps) : Promise.resolve(baseline);
    await predicted.then(showFigures, (error) => figures.replaceChildren(problem(error.message)));
    figures.ariaBusy = "false";
  });
  const controls = candidates.map(({ name }, at) => {
    const oninput = ({ target }) =>
      set(steps.map((step, other) => (other === at ? Number(target.value) : IS_SHARED_FILE ? 0 : step)));
    return [
      element("input", { type: "range", max: FACTORS.length - 1, "aria-label": `Speed-up of ${name}`, oninput }),
      element("output"),
    ];
  });
  function set(wanted) {
    wanted.forEach((step, at) => {
      const [slider, words] = controls[at];
      slider.value = steps[at] = step;
      slider.ariaValueText = words.textContent = factorWords(step);
    });
    restate({ faster: steps.some(Boolean) ? steps : "" });
    update();
  }
  showFigures(baseline);
  set(steps);
  const speedUp = {
    title: "speed-up",
    value: (it) => steps[candidates.indexOf(it)],
    show: (_, it) => controls[candidates.indexOf(it)],
  };
  const columns = [
    NAME_COLUMN,
    CLASS_COLUMN,
    timeColumn("on path", "on_path_ns"),
    timeColumn("win at most", "most_win_ns"),
    speedUp,
  ];
  return [
    figures,
    element("h2", {}, "What if these were faster?"),
    element(
      "p",
      { class: "faint" },
      "A slider shortens own time, without callees. The whole run is replayed, so a win ends where other work takes over the path.",
      IS_SHARED_FILE && " This file holds one speed-up at a time; longpole view combines them.",
    ),
    table("what-if", columns, candidates),
    element("p", {}, element("button", { onclick: () => set(steps.map(() => 0)) }, "Reset")),
  ];
}
