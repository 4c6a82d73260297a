// What the live page can do to a run. Each action first says what it will do.

const ACTIONS = {
  suspend: { label: "Suspend", question: "Suspend this run?" },
  cancel: { label: "Cancel run", question: "Cancel this run?", isHarsh: true },
  adjust: { label: "Change pace", question: "Change the pace" },
  resume: { label: "Resume", question: "Resume this run?" },
  retry: { label: "Retry failed", question: "Retry what has failed?" },
  redo: { label: "Redo item", question: "Redo this item?" },
};

// The action that the dialog asks about.
let asking = null;

function actionButton(action, fields = {}, hints = {}) {
  const click = () => {
    asking = { action, fields: { run: shown.view.id, action, ...fields }, hints };
    afterDrawing(() => document.querySelector("dialog").showModal());
  };
  return el(
    `button.plain.action${ACTIONS[action].isHarsh ? ".harsh" : ""}`,
    { key: action, on: { click } },
    ACTIONS[action].label,
  );
}

function runActions() {
  const { run, tree, isHeld, launch } = shown.view;
  const hasFailures = run.status === "failure" || run.ignored || tree.some((node) => node.loop?.statuses?.failure);
  const actions = isHeld ? ["suspend", "cancel"] : [run.status !== "success" && "resume", hasFailures && "retry"];
  const offered = run.path || launch?.isStarting ? [] : actions.filter(Boolean);
  return el(
    "div.actions",
    offered.map((action) => actionButton(action)),
  );
}

function itemActions({ path, status }) {
  return !path.endsWith(".0") && status !== "skipped" && el("div.actions", actionButton("redo", { path }));
}

/** The server does it only if the `effects` that were shown still hold. */
async function carryOut(event, effects) {
  event.preventDefault();
  const mine = asking;
  if (mine.isSent) return;
  Object.assign(mine, { isSent: true, problem: null });
  try {
    await ask("act", { ...mine.fields, effects: effects.join(" ") }, "POST");
    if (asking === mine) document.querySelector("dialog").close();
  } catch (error) {
    Object.assign(mine, { isSent: false, problem: error.message });
  }
  redraw();
  afterDrawing(() => refresh(true));
}

function paceFields({ fields, hints }) {
  const field = (name, label, placeholder) => {
    const input = (event) => (fields[name] = event.target.value);
    const attributes = { value: fields[name] ?? "", placeholder, autocomplete: "off", on: { input } };
    return el("label", label, el("input.field-input", attributes));
  };
  return el(
    "div.form",
    field("parallel", "Items at once", `now ${hints.parallel}`),
    field("rate", "Rate", hints.limit ? `now ${hints.limit}` : "as in 5/s or 100/m"),
  );
}

function dialog() {
  if (!asking) return null;
  const { action, fields, problem, isSent } = asking;
  const slot = need("plan", { ...fields }, (request) => ask("plan", request));
  // What the reader is asked must not change unseen, so it is fetched anew only after a refusal.
  slot.isStill = !problem;
  const { effects = [], refusal = slot.problem, command: typed } = slot.value ?? {};
  const { label, question, isHarsh } = ACTIONS[action];
  const close = () => (asking = null);
  const canDo = slot.value && !refusal;
  const form = el(
    "form",
    { on: { submit: (event) => (canDo ? carryOut(event, effects) : event.preventDefault()) } },
    el("h2", { id: "question" }, refusal ? `${label}: not from here` : question),
    action === "adjust" && !refusal && paceFields(asking),
    refusal ? el("p", refusal) : effects.map((effect) => el("p", effect)),
    typed && el("p.typed", !refusal && el("span.about", "The same as "), command(typed)),
    problem && el("pre.error", { role: "alert" }, problem),
    el(
      "div.actions",
      button("button.plain.back", () => document.querySelector("dialog").close(), refusal ? "Close" : "Go back"),
      canDo &&
        el(`button.plain.main${isHarsh ? ".harsh" : ""}`, { key: "go", "aria-disabled": Boolean(isSent) }, label),
    ),
  );
  return el("dialog", { "aria-labelledby": "question", on: { close } }, form);
}

// The downloads that are being made, and those that could not be, by their requests.
const downloads = new Map();

function downloadButton(label, kind, fields) {
  const name = JSON.stringify([kind, fields]);
  const state = downloads.get(name);
  const click = async () => {
    if (state?.isBusy) return;
    downloads.set(name, { isBusy: true });
    try {
      const { key } = await ask(kind, fields, "POST");
      Object.assign(document.createElement("a"), { href: `file?key=${key}`, download: "" }).click();
      downloads.delete(name);
    } catch (error) {
      downloads.set(name, { problem: error.message });
    }
    redraw();
  };
  return [
    el(
      "button.plain",
      { key: label, "aria-disabled": Boolean(state?.isBusy), on: { click } },
      label,
      state?.isBusy && "…",
    ),
    state?.problem && el("span.problem", { role: "alert" }, state.problem),
  ];
}
