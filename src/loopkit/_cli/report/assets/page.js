// The page: the run, its tree, a section for each loop, and the run's own output, log and records.

const DEEPEST_INDENT = 8;

const timesOf = (node) => sum(Object.values(node.statuses));
const inLoops = (node) =>
  timesOf(node) > 1 ? ` in ${plural(timesOf(node) - (node.statuses.skipped ?? 0), "loop")}` : "";
const stepOf = (node) => entries[node.entry]?.steps?.find((step) => step.token === node.token);

function header() {
  const fact = (name, value) => value && el("div", el("dt", name), el("dd", value));
  const advice = {
    running: `This run was still going when the page was written, on ${moment(summary.written)}.`,
    interrupted: ["Its process died. To go on from here: ", command(`resume ${summary.topId}`)],
    suspended: ["It has work left. To go on from here: ", command(`resume ${summary.topId}`)],
    cancelled: ["It was stopped. To go on from here: ", command(`resume ${summary.topId}`)],
  };
  return el(
    "header",
    el("div.headline", el("h1", run.pipeline), badge(run.status)),
    el(
      "dl.facts",
      fact("Run", el("code", runId(run))),
      fact("Child of", summary.parentId && el("code", summary.parentId)),
      fact("Started", moment(run.started)),
      fact("Took", duration(run.seconds)),
      fact("Attempts", run.attempts && number(run.attempts)),
      fact("Cache hits", summary.hits && number(summary.hits)),
    ),
    errorText(run.error),
    advice[run.status] && el(`p.advice.${run.status}`, advice[run.status]),
  );
}

/** A bar that is split between statuses. What `whole` has beyond them stays empty. */
function splitBar(counts, whole) {
  const parts = tally(counts).reverse();
  return el("span.split", parts.map(([status, n]) => el(`i.${status}`, { style: { width: percent(n / whole) } })));
}

function nodeAbout(node, counts) {
  const [times, rows] = [timesOf(node), sum(Object.values(counts))];
  const items = node.items !== null && plural(Math.max(node.items, node.loop === null ? 0 : rows), "item");
  const facts = [
    items ? items + inLoops(node) : times > 1 && plural(times, "time"),
    node.pipelines.length && `runs ${node.pipelines.join(", ")}`,
    counts.failure && el("span.problem", `${number(counts.failure)} failed`),
    counts.skipped && `${number(counts.skipped)} skipped`,
    !counts.failure && node.error && el("span.problem", node.error),
  ].filter(Boolean);
  const step = stepOf(node);
  if (!facts.length && step) return stepAbout(entries[node.entry], step);
  return facts.map((fact, place) => [place && " · ", fact]);
}

function nodeTime(node) {
  const ended = sum(["success", "failure", "cancelled", "suspended"].map((status) => node.statuses[status] ?? 0));
  return ended > 1 ? `${duration(node.seconds / ended)} each` : duration(node.seconds);
}

function treeRow(node) {
  const [loop, entry, step] = [summary.loops[node.loop], entries[node.entry], stepOf(node)];
  const counts = loop?.statuses ?? (timesOf(node) > 1 ? node.statuses : {});
  const whole = Math.max(sum(Object.values(counts)), loop ? node.items : 0);
  const style = { "--depth": Math.min(node.depth, DEEPEST_INDENT) };
  const head = [
    el("span.title", mark(tally(node.statuses)[0][0]), el("b", { title: node.name }, node.name)),
    el("span.about", nodeAbout(node, counts)),
    whole ? splitBar(counts, whole) : el("span"),
    el("span.time", nodeTime(node)),
  ];
  const item = (row) => el("li", { style, "aria-level": node.depth + 1 }, row);
  if (loop) return item(el("a.step", { href: `#loop-${node.loop}` }, head));
  if (!step || !hasContent(entry, step)) return item(el("div.step", head));
  return item(disclosure(el("summary.step", head), () => stepDetails(entry, step, true)));
}

function treeSection() {
  const { tree, stepsLeftOut, loopsLeftOut, isCounted } = summary;
  const least = isCounted ? "" : "At least ";
  return el(
    "section.tree",
    el("h2", "Steps"),
    tree.length ? el("ol.steps", tree.map(treeRow)) : note("No step has started."),
    (stepsLeftOut || !isCounted) && note(`${least}${plural(stepsLeftOut, "more step")} left out. Failures come first.`),
    loopsLeftOut && note(`${least}${plural(loopsLeftOut, "more loop")} left without charts. Failures come first.`),
  );
}

function loopFigures(node, loop, rows) {
  const figure = (kind, count, word) => count && el(`li.${kind}`, el("b", number(count)), " ", word);
  return el(
    "ul.figures",
    tally(loop.statuses).map(([status, count]) => figure(status, count, STATUSES[status].word)),
    figure("waiting", Math.max(0, node.items - rows), "not started"),
    figure("retried", loop.retried, "retried"),
  );
}

function leftOut(node, loop, listed, rows) {
  if (listed.length >= rows) return null;
  const failed = loop.statuses.failure;
  const listedFailures = listed.filter((row) => row.status === "failure").length;
  const failures =
    listedFailures === failed ? "every failure" : `${number(listedFailures)} of the ${number(failed ?? 0)} failures`;
  return el(
    "p.note.left-out",
    `The table lists ${number(listed.length)} of ${plural(rows, "item")}${failed ? `, with ${failures}` : ""}. `,
    "The figures and charts count them all. ",
    restOfLoop(entries[node.entry], node.name),
  );
}

function loopSection(node, outerNames, listed) {
  const loop = summary.loops[node.loop];
  const rows = sum(Object.values(loop.statuses));
  const times = timesOf(node);
  const explorer = new Explorer(listed, loop, node.name, times > 1);
  const outer = (outerNames.length > 3 ? ["…", ...outerNames.slice(-2)] : outerNames).map((name) => `${name} › `);
  const heading = el("h2", el("span.outer", outer), node.name);
  const about = [plural(Math.max(node.items, rows), "item"), inLoops(node)];
  if (times === 1 && node.seconds) about.push(` in ${duration(node.seconds)}`);
  return el(
    "section.loop",
    { id: `loop-${node.loop}` },
    el("div.heading", heading, el("span.about", about), loopFigures(node, loop, rows)),
    !loop.causes.length && errorText(node.error),
    el(
      "div.charts",
      loop.timeline && timeline(loop.timeline, (entry) => explorer.reveal(entry)),
      loop.histogram && histogram(loop.histogram),
    ),
    explorer.causes,
    listed.length && explorer.element,
    leftOut(node, loop, listed, rows),
  );
}

function loopSections() {
  const listed = summary.loops.map(() => []);
  for (const entry of entries) listed[entry.loop]?.push(entry);
  const names = [];
  return summary.tree.map((node) => {
    names.splice(node.depth, Infinity, node.name);
    return node.loop !== null && loopSection(node, names.slice(0, -1), listed[node.loop]);
  });
}

function runSection() {
  const parts = [
    part("Item", block(run.item)),
    part("Output", block(run.output)),
    part("Log", logOf(run)),
    part("Records", recordsOf(run)),
  ].filter(Boolean);
  return parts.length && el("section.own", el("h2", "The run itself"), el("div.details", parts));
}

function searchOnSlash(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  const inView = [...document.querySelectorAll(".loop")].filter((loop) => loop.getBoundingClientRect().bottom > 0);
  const boxes = [event.target.closest(".loop"), ...inView].map((loop) => loop?.querySelector(".search"));
  const box = boxes.find(Boolean);
  if (!box) return;
  event.preventDefault();
  box.focus();
}

const footer = el("footer", `Written by loopkit on ${moment(summary.written)}`);
document.body.append(el("main", header(), treeSection(), loopSections(), runSection(), footer));
document.addEventListener("keydown", searchOnSlash);
