// What opens under an item or a step: values, steps, log and records.

const byName = new Intl.Collator("en", { numeric: true }).compare;
const part = (title, content) => content && el("div.part", { key: title }, el("h4", title), el("div", content));
const runId = (path) => shown.view.id + path;
const placeOf = (row) => (row.place ?? []).slice(-3).map(number).join(" › ");

/** The slot for all that the page can tell of the item or the child at a path. */
const entryAt = (path) => need(`details ${path}`, { path }, source.details);

function detailsAt(path, hasSteps = true) {
  const { value, problem } = entryAt(path);
  return value ? entryDetails(value, hasSteps) : note(problem ?? "Loading…");
}

function entryDetails(entry, hasSteps) {
  const facts = [moment(entry.started), entry.attempts && plural(entry.attempts, "attempt")];
  const reason = entry.status === "skipped" ? part("Reason", block(entry.error)) : null;
  const { details } = entry;
  const owner = entry.pipeline ? entry.path : shown.view.run.path;
  return el(
    "div.details",
    part("Child", entry.pipeline && [el("b", own(entry.pipeline)), " ", source.runLink(entry.path)]),
    part("Started", entry.started && facts.filter(Boolean).join(" · ")),
    part("Within", entry.outer?.map(block)),
    part("Key", asText(entry.key) !== asText(entry.item) && block(entry.key)),
    part("Item", block(entry.item)),
    reason ?? part("Error", errorText(entry.error)),
    part("Ignored", entry.below && [note(`${plural(entry.ignored, "failure")}, such as:`), errorText(entry.below)]),
    part("Output", block(entry.output)),
    entry.lacks && note(`This row has no room for ${plural(entry.lacks, "more character")}. `, wholeRows(entry)),
    !details && note("The page had no room for its steps. For those: ", command(`loopkit show ${runId(owner)}`)),
    details && [
      part("Steps", hasSteps && details.steps && stepList(details)),
      part("Log", logOf(entry)),
      part("Records", recordsOf(entry)),
    ],
    source.itemActions(entry),
  );
}

function wholeRows(entry) {
  const node = shown.view.tree.find((it) => it.step?.path === entry.path.replace(/\.\d+$/, ""));
  return node?.loop && restOfLoop(node);
}

/** Say how to get all the rows of a loop. */
function restOfLoop(node) {
  const isOwn = node.depth === 0;
  return isOwn && ["For all: ", command(`loopkit show ${runId(shown.view.run.path)} --step ${quoted(node.name)}`)];
}

/** Something that opens, and makes its content only then. */
function disclosure(name, head, makeContent) {
  const isOpen = shown.opened.has(name);
  const click = (event) => {
    event.preventDefault();
    if (!shown.opened.delete(name)) shown.opened.add(name);
  };
  return el(
    "details",
    { open: isOpen ? "" : null },
    el("summary.step", { on: { click } }, head),
    isOpen && makeContent(),
  );
}

function stepList({ steps, stepsLeftOut }) {
  const items = steps.map((step) => {
    const head = [
      el("span.title", mark(step.status), el("b", own(step.name))),
      el("span.about", stepAbout(step)),
      el("span.time", duration(step.seconds)),
    ];
    const row = hasContent(step) ? disclosure(step.path, head, () => stepDetails(step)) : el("div.step", head);
    return el("li", { key: step.path }, row);
  });
  return [el("ol.steps", items), stepsLeftOut && note(`${plural(stepsLeftOut, "more step")} left out.`)];
}

const hasContent = (step) => Boolean(step.data || step.error || step.loop || step.child || step.hasCalls);

function stepAbout(step) {
  const attempts = step.attempts && `${plural(step.attempts, "attempt")} · `;
  if (step.error) return [attempts, el("bdi.problem", step.gist ?? step.error)];
  if (step.loop) return step.loop.total === null ? "a loop" : plural(step.loop.total, "item");
  return [attempts, step.child ? ["runs ", own(step.child)] : (inline(step.data) ?? NOT_DONE[step.status])];
}

const NOT_DONE = { running: "in flight", interrupted: "was in flight", waiting: "not reached", skipped: "skipped" };

/** In the tree, the steps of a child have rows of their own. */
function stepDetails(step, isInTree = false) {
  if (step.child) return detailsAt(`${step.path}.0`, !isInTree);
  const calls = step.hasCalls && !isInTree && entryAt(`${step.path}.0`).value?.details;
  const dot = step.path.lastIndexOf(".");
  const items = step.loop && listing(step.path.slice(0, dot), step.path.slice(dot + 1), true);
  return el(
    "div.details",
    part("Error", errorText(step.error)),
    part("Result", block(step.data)),
    part("Steps", calls?.steps && stepList(calls)),
    items && items.table(`Items of ${step.name}`, { rows: step.loop.total }),
  );
}

function logOf({ path, pipeline, details: { log, logLeftOut } }) {
  if (!log) return null;
  const lines = log.map(([time, level, message]) =>
    el(
      "div.line",
      { key: time, "data-level": level },
      el("time", clock(time)),
      el("span.level", level),
      el("span.message", message),
    ),
  );
  if (logLeftOut) {
    const text = `${plural(logLeftOut, "line")} left out. For all: `;
    lines.splice(lines.length / 2, 0, note(text, command(`loopkit logs ${runId(path)}`)));
  }
  return el("div.log", { tabindex: 0, role: "group", "aria-label": `Log of ${pipeline}` }, lines);
}

function recordsOf({ path, pipeline, details: { records = [], hasMoreRecords } }) {
  if (!records.length && !hasMoreRecords) return null;
  const depth = (name) => name.split("/").length;
  const files = [...records]
    .sort(([a], [b]) => depth(a) - depth(b) || byName(a, b))
    .map(([name, bytes, key]) => el("li", { key }, source.recordLink(path, name, key), el("span.time", size(bytes))));
  return [
    el("ul.records", { tabindex: 0, "aria-label": `Records of ${pipeline}` }, files),
    hasMoreRecords && note("Others are left out. For all: ", command(`loopkit records ${runId(path)}`)),
    (hasMoreRecords || records.length > 1) && source.allRecords(path),
  ];
}
