// What opens under an iteration or a step: values, steps, log and records.

const entryAt = new Map(entries.map((entry) => [entry.path, entry]));
const above = (path) => path.slice(0, path.lastIndexOf("."));
const outerEntry = (entry) => entryAt.get(above(above(entry.path)));

// The iterations that the page has, by the path of their step.
const iterationsOf = new Map();
for (const entry of entries.slice(1)) {
  const step = above(entry.path);
  if (!iterationsOf.has(step)) iterationsOf.set(step, []);
  iterationsOf.get(step).push(entry);
}

/** The run that an iteration is, or that it belongs to. */
function owningRun(entry) {
  while (!entry.pipeline) entry = outerEntry(entry);
  return entry;
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
const part = (title, content) => content && el("div.part", el("h4", title), el("div", content));
const errorText = (text) => text && el("pre.error", text);

function entryDetails(entry, hasSteps = true) {
  const facts = [moment(entry.started), entry.attempts && plural(entry.attempts, "attempt")];
  const reason = entry.status === "skipped" ? part("Reason", block(entry.error)) : null;
  return el(
    "div.details",
    part("Child", entry.pipeline && [el("b", entry.pipeline), " ", el("code", runId(entry))]),
    part("Started", entry.started && facts.filter(Boolean).join(" · ")),
    part("Item", block(entry.item)),
    reason ?? part("Error", errorText(entry.error)),
    part("Output", block(entry.output)),
    part("Steps", hasSteps && entry.steps && stepList(entry)),
    part("Log", logOf(entry)),
    part("Records", recordsOf(entry)),
  );
}

function stepList(entry) {
  const items = entry.steps.map((step) => {
    const head = [
      el("span.title", mark(step.status), el("b", step.name)),
      el("span.about", stepAbout(entry, step)),
      el("span.time", duration(step.seconds)),
    ];
    if (!hasContent(entry, step)) return el("li", el("div.step", head));
    return el("li", disclosure(el("summary.step", head), () => stepDetails(entry, step)));
  });
  const more = entry.stepsLeftOut;
  return [el("ol.steps", items), more && note(`${plural(more, "more step")} left out.`)];
}

const plainChild = (entry, step) => entryAt.get(`${entry.path}.${step.token}.0`);
const hasContent = (entry, step) => Boolean(step.data || step.error || step.loop || plainChild(entry, step));

function stepAbout(entry, step) {
  const child = plainChild(entry, step);
  const attempts = step.attempts && `${plural(step.attempts, "attempt")} · `;
  if (step.error) return [attempts, el("span.problem", step.error)];
  if (step.loop) return step.loop.total === null ? "a loop" : plural(step.loop.total, "item");
  return [attempts, child ? `runs ${child.pipeline}` : inline(step.data)];
}

/** In the tree, the steps of a child have rows of their own. */
function stepDetails(entry, step, isInTree = false) {
  const child = plainChild(entry, step);
  if (child) return entryDetails(child, !isInTree);
  return el(
    "div.details",
    part("Error", errorText(step.error)),
    part("Result", block(step.data)),
    step.loop && innerIterations(entry, step),
  );
}

function innerIterations(entry, step) {
  const rows = iterationsOf.get(`${entry.path}.${step.token}`) ?? [];
  const total = step.loop.total ?? 0;
  return [
    rows.length && new IterationTable(rows, `Items of ${step.name}`, false).element,
    rows.length < total &&
      note(`This page has ${number(rows.length)} of its ${plural(total, "item")}. `, restOfLoop(entry, step.name)),
  ];
}

/** Say how to get the rows of a loop that runs in an entry. */
function restOfLoop(entry, name) {
  if (entry?.pipeline) return ["For all: ", command(`show ${runId(entry)} --step ${quoted(name)}`)];
  const owner = entry && owningRun(entry);
  return owner && owner !== run ? ["For more: ", command(`report ${runId(owner)}`)] : "";
}

function logOf(entry) {
  if (!entry.log) return null;
  const lines = entry.log.map(([time, level, message]) =>
    el("div.line", { "data-level": level }, el("time", clock(time)), el("span.level", level), el("span", message)),
  );
  if (entry.logLeftOut) {
    const text = `${plural(entry.logLeftOut, "line")} left out. For all: `;
    lines.splice(lines.length / 2, 0, note(text, command(`logs ${runId(entry)}`)));
  }
  return el("div.log", { tabindex: 0, role: "group", "aria-label": `Log of ${entry.pipeline}` }, lines);
}

function recordsOf(entry) {
  if (!entry.records && !entry.hasMoreRecords) return null;
  const depth = (path) => path.split("/").length;
  const files = (entry.records ?? [])
    .sort(([a], [b]) => depth(a) - depth(b) || byName(a, b))
    .map(([path, bytes]) => el("li", el("code", path), el("span.time", size(bytes))));
  return [
    el("ul.records", { tabindex: 0, "aria-label": `Records of ${entry.pipeline}` }, files),
    entry.hasMoreRecords && note("Others are left out. For all: ", command(`records ${runId(entry)}`)),
  ];
}
