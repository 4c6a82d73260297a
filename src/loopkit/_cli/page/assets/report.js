// The report: the page of one run, which carries its data.

const data = JSON.parse(document.getElementById("data").textContent);
const detailsOf = new Map(data.details);
const rowAt = new Map(data.rows.map((row) => [row.path, row]));

// The search of the live page folds text in the same way.
const WITH_STROKES = { ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ß: "ss", ς: "σ" };
const fold = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\u{300}-\u{36f}\u{591}-\u{5c7}\u{64b}-\u{65f}]/gu, "")
    .toLowerCase()
    .replace(/[øłđıæœßς]/g, (letter) => WITH_STROKES[letter]);

function searchText(row) {
  const { steps = [], log = [], records = [] } = detailsOf.get(row.path) ?? {};
  return (row.text ??= fold(
    [
      ...[row.key, row.item, row.output, row.error, row.below, row.outer?.at(-1)].map(asText),
      ...steps.flatMap((step) => [step.error, asText(step.data)]),
      ...log.map((line) => line[2]),
      ...records.map((file) => file[0]),
    ].join("\n"),
  ));
}

function bySource(a, b) {
  const at = a.place.findIndex((index, level) => index !== b.place[level]);
  return at < 0 ? 0 : a.place[at] - b.place[at];
}

const RANK = { failure: 1, cancelled: 2, suspended: 3, running: 4, interrupted: 4 };
const rank = (row) => RANK[row.status] ?? (row.below ? 5 : 6);
const ORDERS = {
  status: (a, b) => rank(a) - rank(b) || bySource(a, b),
  index: bySource,
  last: (a, b) => bySource(b, a),
  time: (a, b) => (b.seconds ?? 0) - (a.seconds ?? 0) || bySource(a, b),
};

const byLoop = new Map();

/** The rows that the report has of the loop at a route below a path. */
function rowsOf(at, route) {
  const routeOf = (path) =>
    path
      .slice(at.length)
      .split(".")
      .filter((_, level) => level % 2)
      .join(".");
  const isItem = ({ path }) => path.startsWith(`${at}.`) && !path.endsWith(".0") && routeOf(path) === route;
  const name = `${at} ${route}`;
  if (!byLoop.has(name)) byLoop.set(name, data.rows.filter(isItem));
  return byLoop.get(name);
}

function leftOut(node, rows) {
  const listed = rowsOf(data.view.run.path, node.route);
  if (listed.length >= rows) return null;
  const failed = node.loop.statuses.failure;
  const listedFailures = listed.filter((row) => row.status === "failure").length;
  const failures =
    listedFailures === failed ? "every failure" : `${number(listedFailures)} of the ${number(failed ?? 0)} failures`;
  return el(
    "p.note.left-out",
    `The table lists ${number(listed.length)} of ${plural(rows, "item")}${failed ? `, with ${failures}` : ""}. `,
    "The figures and charts count them all. ",
    restOfLoop(node),
  );
}

const nothing = () => null;

const source = {
  async rows({ at, route, status, cause, text, order, start, count }) {
    const holds = (row, word) =>
      /^#\d[\d,]*$/.test(word) ? row.place.at(-1) === Number(word.replace(/\D/g, "")) : searchText(row).includes(word);
    const hasStatus = (row) => (status === "ignored" ? row.status === "success" && row.ignored : row.status === status);
    const [listed, words] = [rowsOf(at, route), fold(text).split(/\s+/).filter(Boolean)];
    const found = listed
      .filter((row) => (!status || hasStatus(row)) && (!cause || row.cause === cause))
      .filter((row) => words.every((word) => holds(row, word)))
      .sort(Object.hasOwn(ORDERS, order) ? ORDERS[order] : bySource);
    const withoutDetails = listed.filter((row) => !detailsOf.has(row.path)).length;
    const unseen = { listed: listed.length, withoutDetails, cut: listed.filter((row) => row.lacks).length };
    return { rows: found.slice(start, start + count), found: found.length, isWhole: true, ...unseen };
  },
  async details({ path }) {
    if (!rowAt.has(path)) throw new Error("The page had no room for this.");
    return { ...rowAt.get(path), details: detailsOf.get(path) };
  },
  runLink: (path) => el("code", runId(path)),
  recordLink: (path, name) => el("code", own(name)),
  notices: () =>
    data.view.run.status === "running" &&
    el("p.advice.running", `This run was still going when the page was written, on ${moment(data.view.now)}.`),
  loopFoot: leftOut,
  loopProgress: nothing,
  runActions: nothing,
  itemActions: nothing,
  allRecords: nothing,
};

function showPlace() {
  restorePlace(data.view.run.path);
  redraw();
}

stage.draw = () => [runPage(data.view), el("footer", `Written by loopkit on ${moment(data.view.now)}`)];
addEventListener("hashchange", showPlace);
showPlace();
