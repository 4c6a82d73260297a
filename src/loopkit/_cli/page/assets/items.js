// A loop's items, and the controls that narrow them down.

const PAGE = 25;
const NO_CHOICE = { status: "", cause: "", text: "", order: "status", page: 0 };

/** Return the items of the loop at a route below the path `at`. An inner one is of a single item. */
function listing(at, route, isInner = false) {
  const name = `${isInner ? "inner" : "section"} ${at} ${route}`;
  if (!shown.listings.has(name)) shown.listings.set(name, new Listing(name, at, route, isInner));
  return shown.listings.get(name);
}

class Listing {
  constructor(name, at, route, isInner) {
    Object.assign(this, { name, at, route, isInner, choice: NO_CHOICE, open: new Set(), rows: [], extra: null });
  }

  /** Go back to what an address says. */
  restore(place) {
    const { status, cause, text, order, row } = { ...NO_CHOICE, ...place };
    this.choice = { status, cause, text, order, page: pageIn(place) };
    if (row) this.reveal(row);
  }

  choose(changes) {
    this.choice = { ...this.choice, page: 0, ...changes };
    this.extra = null;
    this.open.clear();
    this.remember();
  }

  remember() {
    if (this.isInner) return;
    const { order, page } = this.choice;
    const row = [...this.open].at(-1);
    remember({ loop: this.route, ...this.choice, order: order !== "status" && order, page: page && page + 1, row });
  }

  toggle(path) {
    if (!this.open.delete(path)) this.open.add(path);
    this.remember();
  }

  /** Open a row. If the page at hand lacks it, it stands above that. */
  reveal(path) {
    this.open.add((this.extra = path));
    this.remember();
    afterDrawing(() => {
      if (this.extra !== path) return;
      const opener = sectionOf(this.route)?.querySelector(
        `.explorer > * > table > * > [data-row="${CSS.escape(path)}"] .opener`,
      );
      if (!opener || slots.get(this.name)?.isOld) return false;
      opener.focus({ preventScroll: true });
      opener.scrollIntoView({ block: "center" });
    });
  }

  /** A row that the reader is busy with stays, though a live run has moved it off the page. */
  currentRows(slot) {
    const rows = [...(slot.value?.rows ?? [])];
    const held = new Set([...this.open, ...inUse().map((it) => it?.closest("[data-row]")?.dataset.row)]);
    const has = (path) => rows.some((row) => row.path === path);
    const isSameChoice = !slot.isOld && this.answered === slot.asked;
    for (const [place, row] of isSameChoice ? this.rows.entries() : []) {
      if (held.has(row.path) && !has(row.path)) rows.splice(place, 0, entryAt(row.path).value ?? row);
    }
    const extra = this.open.has(this.extra) && !has(this.extra) && entryAt(this.extra).value;
    if (extra) rows.unshift(extra);
    this.answered = !slot.isOld && slot.asked;
    return (this.rows = rows);
  }

  /** `counts` has how many `rows` there are, and how many are `chosen` apart from a search. */
  table(label, counts) {
    const { page, ...choice } = this.choice;
    const request = { at: this.at, route: this.route, ...choice, start: page * PAGE, count: PAGE };
    const slot = need(this.name, request, source.rows);
    const rows = this.currentRows(slot);
    const widest = Math.max(2, ...rows.map((row) => this.label(row).length));
    const plain = (name, text) => el(`th.${name}`, { scope: "col" }, text);
    const head = [
      this.sorter("index", "#", ["index", "last"], { width: `calc(${Math.min(widest, 22)}ch + 2.4rem)` }),
      this.sorter("status", "Status", ["status"]),
      plain("item", "Item"),
      plain("result", "Output or error"),
      this.sorter("time", "Time", ["time"]),
    ];
    const keydown = (event) => moveByArrows(event, ":scope > .row .opener");
    const body = el(
      "tbody",
      { on: { keydown } },
      rows.map((row) => this.row(row)),
    );
    const hasMore = slot.value?.found > (page + 1) * PAGE;
    const table = el("table", { "aria-label": label, "aria-busy": slot.isOld }, el("thead", el("tr", head)), body);
    const count = el("span.count", { role: "status" }, this.count(slot, counts));
    const turnTo = (to) => this.choose({ page: to });
    return el("div.iterations", table, el("div.foot", count, pager(page, hasMore, turnTo)));
  }

  count({ value, problem }, { rows, chosen = rows }) {
    if (problem || !value) return problem ?? "Loading…";
    const { found, isWhole, isBusy, listed = rows, withoutDetails, cut } = value;
    const { page, text } = this.choice;
    const [first, last] = [page * PAGE + 1, Math.min(found, (page + 1) * PAGE)];
    const all = isWhole ? plural(found, "row") : !text && chosen >= found ? plural(chosen, "row") : "more";
    const range = first === 1 && last === found && isWhole ? all : `${number(first)} to ${number(last)} of ${all}`;
    const unseen = (text || this.isInner ? rows : chosen) - (text || this.isInner ? listed : found);
    const isLooking = isBusy && !isWhole && last < (page + 1) * PAGE;
    return [
      isLooking
        ? `Searching… ${plural(found, "row")} so far`
        : first <= last
          ? range
          : found
            ? "No row on this page"
            : "No row matches",
      "listed" in value &&
        unseen > 0 &&
        `. ${plural(unseen, "more row")} had no room in this page${text ? ", and could not be searched" : ""}`,
      text && withoutDetails > 0 && `. The steps and logs of ${plural(withoutDetails, "row")} could not be searched`,
      text && cut > 0 && `. ${plural(cut, "long row")} could be searched only in part`,
    ];
  }

  sorter(name, text, orders, style = {}) {
    const at = orders.indexOf(this.choice.order);
    const sort = at < 0 ? null : ["time", "last"].includes(this.choice.order) ? "descending" : "ascending";
    const click = () => this.choose({ order: orders[(at + 1) % orders.length] });
    return el(`th.${name}`, { scope: "col", "aria-sort": sort, style }, button("button", click, text));
  }

  label(row) {
    return this.isInner ? number(row.place.at(-1)) : placeOf(row);
  }

  row(row) {
    const isOpen = this.open.has(row.path);
    const click = (event) => (event.target.matches(".opener") || getSelection().isCollapsed) && this.toggle(row.path);
    const outer =
      !this.isInner &&
      row.outer &&
      el(
        "span.outer",
        row.outer.map((it) => [own(firstValue(it)), " › "]),
      );
    const cells = [
      el("td.index", el("button.opener", { "aria-expanded": isOpen }, this.label(row))),
      el("td.status", badge(row.status)),
      el("td.item", outer, inline(row.key ?? row.item)),
      el("td.result", resultOf(row)),
      el("td.time", row.attempts && el("span.tries", `${row.attempts} tries`), duration(row.seconds)),
    ];
    const place = { "data-row": row.path };
    return [
      el(`tr.row${row.below ? ".has-failures" : ""}`, { key: row.path, ...place, on: { click } }, cells),
      isOpen && el("tr.opened", { key: `${row.path} open`, ...place }, el("td", { colspan: 5 }, detailsAt(row.path))),
    ];
  }

  /** The table with its search box and its status buttons. */
  explorer(node) {
    const { status, cause, text } = this.choice;
    const statuses = node.loop.statuses ?? {};
    const rows = sum(Object.values(statuses));
    const choice = (word, count, own) =>
      chip(word, count, status === own && !cause, () => this.choose({ status: status === own ? "" : own, cause: "" }));
    const chips = [
      statusChips(statuses, status, choice),
      (node.loop.withFailures || status === "ignored") && choice("failures within", node.loop.withFailures, "ignored"),
      cause && chip("one cause", 0, true, () => this.choose({ cause: "" })),
    ];
    const ofCause = node.loop.causes?.find(({ id }) => id === cause)?.count ?? (cause === "rarer" && node.loop.rarer);
    const chosen = cause ? ofCause : status === "ignored" ? node.loop.withFailures : status ? statuses[status] : rows;
    const controls = el(
      "div.controls",
      el("h3", "Items"),
      el("div.chips", { role: "group", "aria-label": "Filter by status" }, chips),
      searchBox("Search items, errors and logs", text, (typed) => this.choose({ text: typed })),
    );
    return el("div.explorer", controls, this.table(`Items of ${node.name}`, { rows, chosen: chosen || 0 }));
  }

  causes({ causes, rarer }) {
    if (!causes?.length) return null;
    const failed = sum(causes.map(({ count }) => count)) + rarer;
    const others = rarer ? [{ id: "rarer", text: "Rarer causes", count: rarer }] : [];
    const items = [...causes, ...others].map(({ id, text, count, example }) => {
      const isChosen = this.choice.cause === id;
      const click = () => this.choose({ cause: isChosen ? "" : id, status: "" });
      const parts = [
        el("b", number(count)),
        el("span.share", el("i.failure", { style: { width: percent(count / failed) } })),
        el("span.text", text),
        el("span.example", example && [`such as #${placeOf(example)} · `, inline(example.item)]),
      ];
      return el("li", { key: id }, el("button.cause", { "aria-pressed": isChosen, on: { click } }, parts));
    });
    const style = { "--count": `${number(Math.max(causes[0].count, rarer)).length}ch` };
    return el("div.causes", el("h3", "Failures by cause"), el("ol", { style }, items));
  }
}

const firstValue = (value) => (Array.isArray(value) ? value[0][1] : value);

function resultOf(row) {
  if (row.error) return el(`bdi.line-of-text${row.status === "failure" ? ".problem" : ""}`, row.gist ?? row.error);
  if (row.below) return el("span.problem", `${plural(row.ignored, "failure")} within: `, own(row.below));
  return inline(row.output);
}
