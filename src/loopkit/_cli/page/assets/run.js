// The page of a run: its heading, its tree, a section for each loop, and its own output, log and records.

const DEEPEST_INDENT = 8;

// The run that is on the page, and what the reader has opened and chosen in it.
const shown = { view: null, opened: new Set(), listings: new Map() };

const timesOf = (node) => sum(Object.values(node.statuses));
const inLoops = (node) =>
  timesOf(node) > 1 ? ` in ${plural(timesOf(node) - (node.statuses.skipped ?? 0), "loop")}` : "";
const itemsOf = (node) => listing(shown.view.run.path, node.route);
const sectionOf = (route) => document.querySelector(`.loop[data-route="${CSS.escape(route)}"]`);

/** Start over with what the address says of a run at a path. */
function restorePlace(root) {
  Object.assign(shown, { opened: new Set(), listings: new Map() });
  stage.chores = [];
  const place = address();
  if (!place.loop) return;
  listing(root, place.loop).restore(place);
  if (!place.row)
    afterDrawing(
      () =>
        Boolean(shown.view) && sectionOf(place.loop)?.querySelector(".explorer")?.scrollIntoView({ block: "nearest" }),
    );
}

function header({ run, parent, hits, resumes, now }) {
  const fact = (name, value) => value && el("div", { key: name }, el("dt", name), el("dd", value));
  return el(
    "header",
    el("div.headline", el("h1", own(run.pipeline)), badge(run.status), source.runActions()),
    el(
      "dl.facts",
      fact("Run", el("code", runId(run.path))),
      fact("Child of", parent !== null && source.runLink(parent)),
      fact("Started", moment(run.started)),
      fact("Running for", run.status === "running" && !resumes && duration(Math.max(1, Math.round(now - run.started)))),
      fact(resumes ? "From start to end" : "Took", duration(run.seconds)),
      fact("Resumed", resumes > 0 && (resumes === 1 ? "once" : `${number(resumes)} times`)),
      fact("Ignored", run.ignored && el("span.problem", plural(run.ignored, "failure"))),
      fact("Attempts", run.attempts && number(run.attempts)),
      fact("Cache hits", hits && number(hits)),
    ),
    run.status === "failure" ? errorText(run.error) : advice(run),
    source.notices(),
  );
}

function advice({ status, error }) {
  const text = { interrupted: "Its process died.", suspended: "It has work left.", cancelled: "It was stopped." }[
    status
  ];
  const reason = error && [own(capital(error)), " "];
  const resume = [" To go on from here: ", command(`loopkit resume ${shown.view.id}`)];
  return text ? el(`p.advice.${status}`, reason, text, resume) : errorText(error);
}

function nodeAbout(node, counts) {
  const [times, rows] = [timesOf(node), sum(Object.values(counts))];
  const items = node.items !== null && plural(Math.max(node.items, node.loop ? rows : 0), "item");
  const facts = [
    items ? items + inLoops(node) : times > 1 && plural(times, "time"),
    node.pipelines.length && ["runs ", own(node.pipelines.join(", "))],
    counts.failure && el("span.problem", `${number(counts.failure)} failed`),
    counts.skipped && `${number(counts.skipped)} skipped`,
    counts.running && `${number(counts.running)} in flight`,
    counts.interrupted && `${number(counts.interrupted)} interrupted`,
    !counts.failure && node.error && el("bdi.problem", node.error),
  ].filter(Boolean);
  if (!facts.length) return node.step ? stepAbout(node.step) : NOT_DONE[statusOf(node)];
  return dotted(facts);
}

const statusOf = (node) => tally(node.statuses)[0]?.[0] ?? "waiting";

function nodeTime(node) {
  const ended = sum(["success", "failure", "cancelled", "suspended"].map((status) => node.statuses[status] ?? 0));
  return ended > 1 && node.seconds ? `${duration(node.seconds / ended)} each` : duration(node.seconds);
}

function treeRow(node) {
  const { loop, step, route } = node;
  const counts = loop ? (loop.statuses ?? {}) : timesOf(node) > 1 ? node.statuses : {};
  const whole = Math.max(sum(Object.values(counts)), loop ? node.items : 0);
  const head = [
    el("span.title", mark(statusOf(node)), el("b", { title: node.name }, own(node.name))),
    el("span.about", nodeAbout(node, counts)),
    whole ? splitBar(counts, whole) : el("span"),
    el("span.time", nodeTime(node)),
  ];
  const style = { "--depth": Math.min(node.depth, DEEPEST_INDENT) };
  const item = (row) => el("li", { key: route, style, "aria-level": node.depth + 1 }, row);
  const click = (event) => {
    event.preventDefault();
    itemsOf(node).remember();
    sectionOf(route).focus({ preventScroll: true });
    sectionOf(route).scrollIntoView();
  };
  if (loop) return item(el("a.step", { href: linkTo({ ...address(), loop: route }), on: { click } }, head));
  if (!step || !hasContent({ ...step, hasCalls: false })) return item(el("div.step", head));
  return item(disclosure(`tree ${route}`, head, () => stepDetails(step, true)));
}

function treeSection({ tree, stepsLeftOut, loopsLeftOut, isCounted, counted }) {
  const least = isCounted ? "" : "At least ";
  return el(
    "section.tree",
    el("h2", "Steps"),
    tree.length ? el("ol.steps", tree.map(treeRow)) : note("No step has started."),
    !counted && note("The steps within loops are being counted…"),
    (stepsLeftOut || !isCounted) && note(`${least}${plural(stepsLeftOut, "more step")} left out. Failures come first.`),
    loopsLeftOut && note(`${least}${plural(loopsLeftOut, "more loop")} left without charts. Failures come first.`),
  );
}

function loopFigures({ items, loop: { statuses, retried } }, rows) {
  const figure = (kind, count, word) => count && el(`li.${kind}`, el("b", number(count)), " ", word);
  return el(
    "ul.figures",
    tally(statuses ?? {}).map(([status, count]) => figure(status, count, STATUSES[status].word)),
    statuses && figure("unstarted", Math.max(0, items - rows), "not started"),
    figure("retried", retried, "retried"),
  );
}

function loopSection(node, outerNames) {
  const { loop } = node;
  const [rows, items] = [sum(Object.values(loop.statuses ?? {})), itemsOf(node)];
  const outer = outerNames.length > 3 ? ["…", ...outerNames.slice(-2)] : outerNames;
  const heading = el(
    "h2",
    el(
      "span.outer",
      outer.map((name) => [own(name), " › "]),
    ),
    own(node.name),
  );
  const about = [plural(Math.max(node.items, rows), "item"), inLoops(node)];
  if (timesOf(node) === 1 && node.seconds) about.push(` in ${duration(node.seconds)}`);
  return el(
    "section.loop",
    { key: node.route, "data-route": node.route, tabindex: -1 },
    el("div.heading", heading, el("span.about", about), loopFigures(node, rows)),
    source.loopProgress(node),
    !loop.statuses?.failure && errorText(node.error),
    el(
      "div.charts",
      loop.timeline && timeline(loop.timeline, (path) => items.reveal(path)),
      loop.histogram && histogram(loop.histogram),
    ),
    items.causes(loop),
    (rows > 0 || !loop.statuses) && items.explorer(node),
    source.loopFoot(node, rows),
  );
}

function loopSections({ tree }) {
  const names = [];
  return tree.map((node) => {
    names.splice(node.depth, Infinity, node.name);
    return node.loop && loopSection(node, names.slice(0, -1));
  });
}

function ownSection({ run }) {
  const parts = [
    part("Item", block(run.item)),
    part("Output", block(run.output)),
    part("Log", logOf(run)),
    part("Records", recordsOf(run)),
  ].filter(Boolean);
  return parts.length && el("section.own", el("h2", "The run itself"), el("div.details", parts));
}

function runPage(view) {
  shown.view = view;
  return [header(view), treeSection(view), loopSections(view), ownSection(view)];
}
