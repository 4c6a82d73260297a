// A loop's iterations, and the controls that narrow them down.

const FIRST_ROWS = 10;
const MORE_ROWS = 50;

const RANK = Object.fromEntries(Object.keys(STATUSES).map((status, rank) => [status, rank]));
const ORDERS = {
  status: (a, b) => RANK[a.status] - RANK[b.status] || bySource(a, b),
  index: bySource,
  time: (a, b) => (b.seconds ?? 0) - (a.seconds ?? 0),
};

/** An iteration's place in its loop, after those of the iterations around it. */
function indexes(entry) {
  if (entry === run) return [];
  return (entry.indexes ??= [...indexes(outerEntry(entry)), ...(entry.index ? [entry.index] : [])]);
}

function bySource(a, b) {
  const [ours, theirs] = [indexes(a), indexes(b)];
  const place = ours.findIndex((index, at) => index !== theirs[at]);
  return place < 0 ? 0 : ours[place] - theirs[place];
}

function searchText(entry) {
  return (entry.text ??= [
    `#${entry.index}`,
    entry.pipeline && `${entry.pipeline} ${runId(entry)}`,
    ...[entry.key, entry.item, entry.output, entry.error].map(asText),
    ...(entry.steps ?? []).flatMap((step) => [step.error, asText(step.data)]),
    ...(entry.log ?? []).map((line) => line[2]),
    ...(entry.records ?? []).map((file) => file[0]),
  ]
    .join("\n")
    .toLowerCase());
}

/** The rows that pass `filter`, a few at a time. With `isSummed`, they have several parents. */
class IterationTable {
  constructor(rows, label, isSummed) {
    Object.assign(this, { rows, isSummed, filter: () => true, buttons: new Map() });
    const sorter = (order, text) =>
      el(`th.${order}`, { scope: "col" }, el("button", { on: { click: () => this.sort(order) } }, text));
    this.sorters = { index: sorter("index", "#"), status: sorter("status", "Status"), time: sorter("time", "Time") };
    const { index, status, time } = this.sorters;
    const plain = (name, text) => el(`th.${name}`, { scope: "col" }, text);
    const head = el("tr", index, status, plain("item", "Item"), plain("result", "Output or error"), time);
    this.body = el("tbody", { on: { keydown: (event) => this.move(event) } });
    this.count = el("span.count", { role: "status" });
    this.more = el("button.plain", { on: { click: () => this.showMore() } }, "Show more");
    const table = el("table", { "aria-label": label }, el("thead", head), this.body);
    this.element = el("div.iterations", table, el("div.foot", this.count, this.more));
    this.sort("status");
  }

  label(entry) {
    return this.isSummed ? indexes(entry).slice(-3).map(number).join(" › ") : number(entry.index);
  }

  sort(order) {
    this.rows = [...this.rows].sort(ORDERS[order]);
    for (const heading of Object.values(this.sorters)) heading.removeAttribute("aria-sort");
    this.sorters[order].setAttribute("aria-sort", order === "time" ? "descending" : "ascending");
    this.narrow(this.filter);
  }

  narrow(filter) {
    this.filter = filter;
    this.found = this.rows.filter(filter);
    this.buttons.clear();
    this.body.replaceChildren();
    this.showUpTo(FIRST_ROWS);
  }

  showUpTo(most) {
    this.body.append(...this.found.slice(this.buttons.size, most).map((entry) => this.row(entry)));
    const widest = Math.max(2, ...[...this.buttons.values()].map((button) => button.textContent.length));
    this.sorters.index.style.width = `calc(${Math.min(widest, 18)}ch + 2.4rem)`;
    const [shown, found] = [this.buttons.size, this.found.length];
    this.more.hidden = shown === found;
    this.count.textContent =
      shown < found ? `${number(shown)} of ${plural(found, "row")}` : found ? plural(found, "row") : "No row matches";
  }

  showMore() {
    const next = this.found[this.buttons.size];
    this.showUpTo(this.buttons.size + MORE_ROWS);
    this.buttons.get(next).focus();
  }

  reveal(entry) {
    this.showUpTo(this.found.indexOf(entry) + 1);
    const button = this.buttons.get(entry);
    if (button.getAttribute("aria-expanded") === "false") button.click();
    button.focus();
    button.scrollIntoView({ block: "center" });
  }

  row(entry) {
    const button = el("button.opener", { "aria-expanded": false }, this.label(entry));
    this.buttons.set(entry, button);
    const isProblem = entry.status === "failure";
    const row = el(
      "tr.row",
      el("td.index", button),
      el("td.status", badge(entry.status)),
      el("td.item", inline(entry.key ?? entry.item)),
      el("td.result", entry.error ? el(isProblem ? "span.problem" : "span", entry.error) : inline(entry.output)),
      el("td.time", entry.attempts && el("span.tries", `${entry.attempts} tries`), duration(entry.seconds)),
    );
    row.addEventListener("click", (event) => {
      if (event.target !== button && !getSelection().isCollapsed) return;
      const opens = button.getAttribute("aria-expanded") === "false";
      button.setAttribute("aria-expanded", opens);
      if (!opens) return row.nextSibling.remove();
      const columns = [...row.cells].filter((cell) => cell.offsetParent).length;
      row.after(el("tr.opened", el("td", { colspan: columns }, entryDetails(entry))));
    });
    return row;
  }

  move(event) {
    const buttons = [...this.buttons.values()];
    const at = buttons.indexOf(event.target);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: buttons.length - 1 }[event.key];
    if (at < 0 || to === undefined) return;
    event.preventDefault();
    if (to === buttons.length && !this.more.hidden) this.showMore();
    else buttons[to]?.focus();
  }
}

/** A table with its search box, its status buttons and the causes that also filter it. */
class Explorer {
  constructor(rows, loop, name, isSummed) {
    this.table = new IterationTable(rows, `Items of ${name}`, isSummed);
    this.toggles = [];
    this.search = el("input.search", {
      type: "search",
      placeholder: "Search items, errors and logs",
      "aria-label": `Search the items of ${name}`,
      "aria-keyshortcuts": "/",
      on: { input: () => this.choose(this.choice) },
    });
    const counts = {};
    for (const row of rows) counts[row.status] = (counts[row.status] ?? 0) + 1;
    const chips = [[null, rows.length], ...tally(counts)].map(([status, count]) =>
      this.toggle("button.chip", { status }, status ? STATUSES[status].word : "all", " ", el("span", number(count))),
    );
    const group = el("div.chips", { role: "group", "aria-label": "Filter by status" }, chips);
    this.element = el("div.explorer", el("div.controls", el("h3", "Items"), group, this.search), this.table.element);
    this.causes = loop.causes.length ? this.causeList(loop) : null;
    this.choose({});
  }

  toggle(selector, choice, ...children) {
    const click = () => this.choose(this.choice === choice ? {} : choice);
    const button = el(selector, { on: { click } }, children);
    this.toggles.push([button, choice]);
    return button;
  }

  choose(choice) {
    this.choice = choice;
    const { status, cause } = choice;
    for (const [button, own] of this.toggles) {
      button.setAttribute("aria-pressed", own.status == status && own.cause === cause);
    }
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.table.narrow(
      (row) =>
        (!status || row.status === status) &&
        (cause === undefined || row.cause === cause) &&
        words.every((word) => searchText(row).includes(word)),
    );
  }

  reveal(entry) {
    this.search.value = "";
    this.choose({});
    this.table.reveal(entry);
  }

  causeList({ causes, statuses }) {
    const items = causes.map(({ text, count }, cause) => {
      const example = this.table.rows.find((row) => row.cause === cause);
      const share = el("span.share", el("i.failure", { style: { width: percent(count / statuses.failure) } }));
      const such = example && [`such as #${this.table.label(example)} · `, inline(example.key ?? example.item)];
      const parts = [el("b", number(count)), share, el("span.text", text), el("span.example", such)];
      return el("li", this.toggle("button.cause", { cause }, parts));
    });
    const others = statuses.failure - sum(causes.map(({ count }) => count));
    const rest = others && note(`${plural(others, "more failure")} had rarer causes.`);
    const list = el("ol", { style: { "--count": `${number(causes[0].count).length}ch` } }, items);
    return el("div.causes", el("h3", "Failures by cause"), list, rest);
  }
}
