// How numbers, times, statuses and values are shown.

// In the order of interest.
const STATUSES = {
  failure: { word: "failed", mark: "✕" },
  interrupted: { word: "interrupted", mark: "!" },
  cancelled: { word: "cancelled", mark: "!" },
  suspended: { word: "suspended", mark: "‖" },
  running: { word: "running", mark: "›" },
  success: { word: "succeeded", mark: "✓" },
  skipped: { word: "skipped", mark: "–" },
  waiting: { word: "not reached", mark: "·" },
  unreadable: { word: "unreadable", mark: "?" },
};

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const number = new Intl.NumberFormat("en-US").format;
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${100 * share}%`;
const rounded = (value) => String(Number(value.toPrecision(value < 100 ? 2 : 3)));

function duration(seconds) {
  if (!seconds) return "";
  if (seconds < 0.9995e-3) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 59.5) return `${rounded(seconds)} s`;
  const [small, large, size, ratio] =
    seconds < 3599.5 ? ["s", "min", 1, 60] : seconds < 86370 ? ["min", "h", 60, 60] : ["h", "d", 3600, 24];
  const count = Math.round(seconds / size);
  return `${Math.floor(count / ratio)} ${large}${count % ratio ? ` ${count % ratio} ${small}` : ""}`;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${rounded(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const DAY = { day: "numeric", month: "short", year: "numeric", timeZoneName: "short" };
const clockFormat = new Intl.DateTimeFormat("en-GB", CLOCK);
const momentFormat = new Intl.DateTimeFormat("en-GB", { ...DAY, ...CLOCK });
const clock = (seconds) => (seconds ? clockFormat.format(seconds * 1000) : "");
const moment = (seconds) => (seconds ? momentFormat.format(seconds * 1000) : "");

const command = (text) => el("code.command", text);
const quoted = (word) => (/^[\w.@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const note = (...children) => el("p.note", children);

/** The sign of a status, so that colour is never all that tells it. */
function mark(status) {
  const { word, mark } = STATUSES[status];
  return el(`span.mark.${status}`, { role: "img", "aria-label": word, title: word }, mark);
}

function badge(status) {
  const sign = el("span.mark", { "aria-hidden": true }, STATUSES[status].mark);
  return el(`span.badge.${status}`, sign, el("span.word", STATUSES[status].word));
}

/** The statuses that have a count, as pairs, in the order of interest. */
function tally(counts) {
  return Object.keys(STATUSES)
    .filter((status) => counts[status])
    .map((status) => [status, counts[status]]);
}

const doneOf = (counts) => sum(["success", "failure", "skipped"].map((status) => counts[status] ?? 0));
const dotted = (facts) => facts.map((fact, place) => [place && " · ", fact]);
const capital = (text) => text[0].toUpperCase() + text.slice(1);

/** A bar that is split between statuses. What `whole` has beyond them stays empty. */
function splitBar(counts, whole) {
  const parts = tally(counts).reverse();
  const bar = ([status, count]) => el(`i.${status}`, { style: { width: percent(count / whole) } });
  return el("span.split", { "aria-hidden": true }, parts.map(bar));
}

/** Text of a user, which keeps its own direction and leaves that of its neighbours alone. */
const own = (text) => text && el("bdi", text);

/** A value is text, or the pairs of a mapping. */
function inline(value) {
  if (!Array.isArray(value)) return value && el("bdi.line-of-text", value);
  return value.map(([name, text]) => [el("span.field", el("bdi.name", name), " ", own(text)), " "]);
}

function block(value) {
  if (!Array.isArray(value)) return value && el("pre", value);
  return el(
    "dl.fields",
    value.map(([name, text]) => [el("dt", name), el("dd", text)]),
  );
}

const asText = (value) => (Array.isArray(value) ? value.map((pair) => pair.join(" ")).join(" ") : value);
const errorText = (text) => text && el("pre.error", { tabindex: 0 }, text);
const button = (selector, click, ...children) => el(selector, { type: "button", on: { click } }, children);

/** A button that does nothing is still reached by the keyboard, so the focus is never lost. */
function pager(page, hasMore, turnTo) {
  const turn = (text, to, isThere) =>
    el("button.plain", { key: text, "aria-disabled": !isThere, on: { click: () => isThere && turnTo(to) } }, text);
  return (
    (page > 0 || hasMore) && el("span.pager", turn("Previous", page - 1, page > 0), turn("Next", page + 1, hasMore))
  );
}

function searchBox(label, value, input) {
  const attributes = { type: "search", dir: "auto", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/" };
  return el("input.search", { ...attributes, value, on: { input: (event) => input(event.target.value) } });
}

function chip(word, count, isPressed, click) {
  const attributes = { key: word, "aria-pressed": isPressed, on: { click } };
  return el("button.chip", attributes, word, count > 0 && [" ", el("span", number(count))]);
}

/** A chip for all, and for each status that has a count or is `chosen`. `make` takes a word, a count and a status. */
function statusChips(counts, chosen, make) {
  const listed = Object.keys(STATUSES).filter((status) => counts[status] || status === chosen);
  return [
    make("all", sum(Object.values(counts)), ""),
    listed.map((status) => make(STATUSES[status].word, counts[status], status)),
  ];
}

/** Move the focus between the rows of a list. */
function moveByArrows(event, selector) {
  const list = event.currentTarget;
  const rows = [...list.querySelectorAll(selector)];
  const at = rows.indexOf(event.target);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key];
  if (at < 0 || to === undefined) return;
  event.preventDefault();
  rows[to]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, dialog")) return;
  const inView = [...document.querySelectorAll("section")].filter((it) => it.getBoundingClientRect().bottom > 0);
  const box = [event.target.closest("section"), ...inView].map((it) => it?.querySelector(".search")).find(Boolean);
  if (!box) return;
  event.preventDefault();
  box.focus();
});
