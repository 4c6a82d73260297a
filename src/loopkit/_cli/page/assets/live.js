// The live page, which asks its server for the data, and keeps it up to date.

const SECONDS_BETWEEN_LOOKS = 1;
const STALE_SECONDS = 5;

// `changes` counts the times that the run on the page has turned out to be different.
const server = { isAway: false, changes: 0 };

async function ask(name, fields, method = "GET") {
  let answer, body;
  try {
    answer = await fetch(`${name}?${new URLSearchParams(fields)}`, { method });
    body = await answer.text();
  } catch {
    answer = null;
  }
  // Another server on the same port has another token.
  server.isAway = !answer || answer.status === 403;
  if (server.isAway) throw new Error("The server has gone away.");
  if (answer.status >= 500) throw new Error("This cannot be read. The terminal of loopkit ui says more.");
  if (!answer.ok) throw new Error(JSON.parse(body).problem);
  return JSON.parse(body);
}

function ofRun(fields = {}) {
  const { run, child = "" } = address();
  return { run, child, ...fields };
}

async function loadView(request, last) {
  const view = await ask("view", { ...request, stamp: last?.stamp || "" });
  // The button of a redo may be far below the heading, which tells that it has failed.
  if (view?.launch?.problem && !last?.launch?.problem) {
    afterDrawing(() => document.querySelector(".notices")?.scrollIntoView({ block: "nearest" }));
  }
  if (view) server.changes += 1;
  return view ?? last;
}

function workers({ workers, busy, parallel }, node) {
  const worker = (row) => {
    const about = [
      row.steps.length > 0 && [own(row.steps.join(", ")), " · "],
      duration(Math.max(0.1, shown.view.now - row.started)),
    ];
    const parts = [
      el("span.who", el("span.name", `#${placeOf(row)} `), own(firstValue(row.item))),
      el("span.about", about),
    ];
    return el(
      "li",
      { key: row.path },
      button("button.worker", () => itemsOf(node).reveal(row.path), parts),
    );
  };
  const more = busy > workers.length && el("li.note", `and ${number(busy - workers.length)} more`);
  // As many places as there are workers, so that the page below stays still.
  const idle = Array.from({ length: Math.max(0, Math.min(parallel, 100) - workers.length) }, () => el("li.idle"));
  return el("ul.workers", { "aria-label": "What each worker is on", tabindex: 0 }, workers.map(worker), idle, more);
}

function loopProgress(node) {
  const { live, statuses } = node.loop;
  if (!live) return null;
  const facts = [
    live.rate,
    live.left,
    live.retrying,
    `${live.busy} of ${number(live.parallel)} at once`,
    live.limit && `at most ${live.limit}`,
  ];
  const range = {
    role: "progressbar",
    "aria-label": node.name,
    "aria-valuenow": doneOf(statuses),
    "aria-valuemax": node.items || null,
  };
  return el(
    "div.now",
    node.items > 0 && el("div.bar", range, splitBar(statuses, node.items)),
    el(
      "div.pace",
      el("b", live.isCatchingUp && "This resume is at ", live.done),
      facts.map((fact) => fact && el("span", fact)),
      node.depth === 0 && !shown.view.run.path && actionButton("adjust", { path: node.step.path }, live),
    ),
    workers(live, node),
  );
}

function loopFoot(node, rows) {
  const { now, counted, isBusy, isHeld } = shown.view;
  const { status } = itemsOf(node).choice;
  const only = status in STATUSES ? status : "";
  const table = (format) =>
    downloadButton(`.${format}`, "table", ofRun({ path: node.step.path, format, status: only }));
  const isStale = counted && (isHeld || isBusy) && now - counted > STALE_SECONDS;
  const parts = node.loop.live?.isCatchingUp ? "Counts, charts and causes" : "Charts and causes";
  return el(
    "div.loop-foot",
    el(
      "span.note",
      counted
        ? isStale && `${parts} are as of ${duration(Math.round(now - counted))} ago.`
        : "Charts and causes are being counted…",
    ),
    node.depth === 0 &&
      rows > 0 &&
      node.step &&
      el(
        "span.downloads",
        el("span.note", `Download ${only ? `the ${STATUSES[only].word} rows` : "the table"}`),
        ["csv", "xlsx", "jsonl"].map(table),
      ),
  );
}

function notices() {
  const { notes, launch } = shown.view;
  return el(
    "div.notices",
    { role: "status" },
    notes.map((text) => el("p.advice.suspended", capital(text))),
    launch?.isStarting && el("p.advice.running", "Starting…"),
    launch?.problem &&
      el("div.advice.failure", el("p", "This did not work: ", command(launch.command)), el("pre", launch.problem)),
  );
}

const source = {
  rows: (request) => ask("rows", ofRun(request)),
  details: (request) => ask("details", ofRun(request)),
  runLink: (path) => el("a.link", { href: linkTo({ run: shown.view.id, child: path }) }, el("code", runId(path))),
  recordLink: (child, name, key) =>
    el("a.link", { href: `record?${new URLSearchParams(ofRun({ child, key }))}`, download: "" }, el("code", own(name))),
  allRecords: (child) => el("div.downloads", downloadButton("Download all", "zip", ofRun({ child }))),
  notices,
  loopProgress,
  loopFoot,
  runActions,
  itemActions,
};

function livePage() {
  const request = ofRun();
  const { value: view, problem } = need(`view ${request.run} ${request.child}`, request, loadView);
  const live = view?.tree.find((node) => node.loop?.live)?.loop.live;
  document.title = view
    ? `${live?.done ?? STATUSES[view.run.status].word} · ${view.run.pipeline} · loopkit`
    : "loopkit";
  return [
    el("nav", el("a.link", { href: "#" }, "‹ All runs")),
    problem && !server.isAway ? el("pre.error", { role: "alert" }, problem) : view && [runPage(view), dialog()],
  ];
}

/** What is slow to get is asked for less often. `isUrgent` does not wait for that. */
function refresh(isUrgent = false) {
  for (const slot of slots.values()) {
    const isMain = /^(view |runs$)/.test(slot.name);
    const hasRested = isUrgent || Date.now() - slot.loaded > 4 * slot.took;
    const isDue = isMain || slot.problem || (!slot.isStill && slot.changes !== server.changes);
    if (!isDue || !hasRested || slot.isLoading) continue;
    slot.changes = server.changes;
    fill(slot);
  }
}

function showPlace() {
  asking = shown.view = null;
  slots.clear();
  restorePlace(ofRun().child);
  redraw();
}

stage.draw = () => [
  server.isAway &&
    el(
      "p.advice.away",
      { role: "alert" },
      "The server has gone away, so this is no longer up to date. The runs go on without it. Type ",
      command("loopkit ui"),
      " for a new address.",
    ),
  address().run ? livePage() : runsPage(),
];
addEventListener("hashchange", showPlace);
document.addEventListener("visibilitychange", () => refresh());
showPlace();

let looks = 0;
setInterval(() => (!document.hidden || ++looks % 10 === 0) && refresh(), SECONDS_BETWEEN_LOOKS * 1000);
