// The list of runs.

const RUNS_ON_A_PAGE = 30;

function ago(seconds, now) {
  const age = now - seconds;
  if (age < 60) return "just now";
  return age < 86400
    ? `${duration(age < 3600 ? age - (age % 60) : age - (age % 3600))} ago`
    : moment(seconds).split(",")[0];
}

function runProgress({ total, statuses, figures, ignored }) {
  const done = doneOf(statuses);
  const facts = [
    total === null
      ? `${number(done)} done`
      : done < total
        ? `${number(done)} of ${number(total)}`
        : total && plural(total, "item"),
    statuses.failure > 0 && el("span.problem", `${number(statuses.failure)} failed`),
    ignored > (statuses.failure ?? 0) && el("span.problem", `${number(ignored)} ignored`),
    figures?.rate,
    figures?.left,
  ].filter(Boolean);
  return [total && splitBar(statuses, total), el("span.about", dotted(facts))];
}

function runRow(run, now) {
  const seconds = run.status === "running" ? Math.max(1, Math.round(now - run.started)) : run.seconds;
  const cells = [
    badge(run.status),
    el("span.who", el("b", own(run.pipeline)), " ", el("code", run.id), " ", el("span.about", own(run.about))),
    el("span.progress", runProgress(run)),
    el("span.time", el("span", { title: moment(run.started) }, ago(run.started, now)), el("span", duration(seconds))),
    run.error && el(`span.why${["failure", "unreadable"].includes(run.status) ? ".problem" : ""}`, run.error),
  ];
  return el("li", { key: run.id }, el("a.run", { href: linkTo({ run: run.id }) }, cells));
}

function firstSteps(folder) {
  return el(
    "section.empty",
    el("h2", "No runs yet"),
    el(
      "p",
      "Runs that are kept in ",
      el("code", own(folder)),
      " show up here as they start. To make one, type this where you started the page:",
    ),
    el("p", command("seq 100 | loopkit each -j 4 'sleep 1; echo {}'")),
    note(
      "For a pipeline to start from, type ",
      command("loopkit init"),
      ". For the runs of another folder, start the page with ",
      command("--state-dir DIR"),
      ".",
    ),
  );
}

function runsPage() {
  const { status = "", text = "" } = address();
  const page = pageIn(address());
  const request = { status, text, start: page * RUNS_ON_A_PAGE, count: RUNS_ON_A_PAGE };
  const { value, problem, isOld } = need("runs", request, (fields) => ask("runs", fields));
  const running = value?.statuses.running;
  document.title = `${running ? `${running} running · ` : ""}Runs · loopkit`;
  const heading = el("header", el("div.headline", el("h1", "Runs"), value && el("code.about", own(value.folder))));
  if (!value) return [heading, problem && !server.isAway && errorText(problem)];
  const all = sum(Object.values(value.statuses));
  if (!all && !text && !value.isBusy && !isOld) return [heading, firstSteps(value.folder)];
  const choice = (word, count, own) =>
    chip(word, count, status === own, () => remember({ status: status === own ? "" : own, page: 0 }));
  const chips = statusChips(value.statuses, status, choice);
  const count = value.isBusy ? "Reading…" : value.found ? plural(value.found, "run") : "No run matches";
  const turnTo = (to) => remember({ page: to && to + 1 });
  return [
    heading,
    el(
      "section.runs",
      el(
        "div.controls",
        el("div.chips", { role: "group", "aria-label": "Filter by status" }, chips),
        searchBox("Search names, ids and errors", text, (typed) => remember({ text: typed, page: 0 })),
      ),
      el(
        "ol",
        { on: { keydown: (event) => moveByArrows(event, ".run") } },
        value.runs.map((run) => runRow(run, value.now)),
      ),
      el(
        "div.foot",
        el("span.count", { role: "status" }, count),
        pager(page, value.found > (page + 1) * RUNS_ON_A_PAGE, turnTo),
      ),
    ),
  ];
}
