// The run's data, and the small parts that the page is made of. The scripts are joined into one
// module. Data reaches the page only as text nodes and attribute values, never as markup.

const { summary, entries } = JSON.parse(document.getElementById("data").textContent);
const run = entries[0];

// In the order of interest.
const STATUSES = {
  failure: { word: "failed", mark: "✕" },
  interrupted: { word: "interrupted", mark: "!" },
  cancelled: { word: "cancelled", mark: "!" },
  suspended: { word: "suspended", mark: "‖" },
  running: { word: "running", mark: "›" },
  success: { word: "succeeded", mark: "✓" },
  skipped: { word: "skipped", mark: "–" },
};

/** Make an element from "tag.class.class", optional attributes, and children. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { style = {}, on = {}, ...attributes } = children.shift();
    for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
    for (const [type, listener] of Object.entries(on)) element.addEventListener(type, listener);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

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

const runId = (entry) => summary.topId + entry.path;
const command = (text) => el("code.command", `loopkit ${text}`);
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

/** A value is text, or the pairs of a mapping. */
function inline(value) {
  if (!Array.isArray(value)) return value;
  return value.map(([name, text]) => [el("span.field", el("span.name", name), " ", text), " "]);
}

function block(value) {
  if (!Array.isArray(value)) return value && el("pre", value);
  return el("dl.fields", value.map(([name, text]) => [el("dt", name), el("dd", text)]));
}

const asText = (value) => (Array.isArray(value) ? value.map((pair) => pair.join(" ")).join(" ") : value);

/** Something that opens, and makes its content only then. */
function disclosure(head, makeContent) {
  const details = el("details", head);
  details.addEventListener("toggle", () => details.append(makeContent()), { once: true });
  return details;
}
