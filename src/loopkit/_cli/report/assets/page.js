// The page: the run, its tree, a section for each loop, and the run's own output, log and records.

const DEEPEST_INDENT = 8;

const timesOf = (node) => sum(Object.values(node.statuses));
const stepOf = (node) => entries[node.entry]?.steps?.find((step) => step.token === node.token);

function header() {
  const fact = (name, value) => value && el("div", el("dt", name), el("dd", value));
  const advice = {
    running: ["This run was still going when the page was written, on ", moment(summary.written), "."],
    interrupted: ["Its process died. To go on from here: ", command(`resume ${summary.topId}`)],
    cancelled: ["To go on from here: ", command(`resume ${summary.topId}`)],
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

function treeRow(node) {
  const loop = summary.loops[node.loop];
  const [step, entry, times] = [stepOf(node), entries[node.entry], timesOf(node)];
  const counts = loop?.statuses ?? (times > 1 ? node.statuses : {});
  const rows = sum(Object.values(counts));
  const about = [
    node.items === null ? times > 1 && plural(times, "time") : plural(Math.max(node.items, loop ? rows : 0), "item"),
    node.items !== null && times > 1 && `in ${plural(times, "loop")}`,
    node.pipelines.length && `· runs ${node.pipelines.join(", ")}`,
    counts.failure && el("span.problem", `· ${number(counts.failure)} failed`),
    times === 1 && !loop && node.error && el("span.problem", node.error),
  ].filter(Boolean);
  if (about.length === 1 && typeof about[0] === "string") about[0] = about[0].replace(/^· /, "");
  const style = { paddingLeft: `calc(${Math.min(node.depth, DEEPEST_INDENT)} * var(--indent))` };
  const head = [
    el("span.title", { style }, mark(worstOf(node.statuses)), el("b", node.name)),
    el("span.about", about.length ? about.map((each) => [each, " "]) : step && stepAbout(entry, step)),
    rows ? splitBar(counts, Math.max(rows, loop ? node.items : 0)) : el("span"),
    el("span.time", times > 1 && node.seconds ? `${duration(node.seconds / ranOf(node))} each` : duration(node.seconds)),
  ];
  const opens = step && (hasContent(entry, step) || step.error);
  const row = loop
    ? el("a.step", { href: `#loop-${node.loop}` }, head)
    : opens
      ? disclosure(el("summary.step", head), () => stepDetails(entry, step))
      : el("div.step", head);
  return el("li", { "aria-level": node.depth + 1 }, row);
}

const worstOf = (statuses) => tally(statuses)[0][0];
const ranOf = ({ statuses }) => sum(["success", "failure", "cancelled"].map((status) => statuses[status] ?? 0));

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
  const about = [plural(Math.max(node.items, rows), "item"), times > 1 ? ` in ${plural(times, "loop")}` : ""];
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
