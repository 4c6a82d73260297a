// Draws the page from its state, and changes only what differs, so that the scroll position, the
// selection and the focus stay. The scripts are joined into one module. Data reaches the page only
// as text nodes and attribute values, never as markup.

/** Describe an element by "tag.class.class", optional attributes, and children. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, style = {}, on = {}, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) attributes.class = classes.join(" ");
  const name = key === undefined ? `${tag}.${classes[0]}` : `${tag}:${key}`;
  return Object.assign(Object.create(null), { tag, name, style, on, attributes, children });
}

const described = new WeakMap();
const NOTHING = { attributes: {}, style: {} };

function dispatch(event) {
  described.get(event.currentTarget).on[event.type]?.(event);
  redraw();
}

function update(element, wanted) {
  const { attributes, style } = described.get(element) ?? NOTHING;
  for (const name in { ...attributes, ...wanted.attributes }) {
    const value = wanted.attributes[name];
    if (value === attributes[name]) continue;
    if (name === "value" && wanted.tag === "input") element.value === value || (element.value = value);
    else if (value === undefined || value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  for (const name in { ...style, ...wanted.style }) {
    if (wanted.style[name] !== style[name]) element.style.setProperty(name, wanted.style[name] ?? "");
  }
  for (const type in wanted.on) element.addEventListener(type, dispatch);
  described.set(element, wanted);
  patch(element, wanted.children);
}

/** Give each of some names a number, so that those that come twice can be told apart. */
function numbered(names) {
  const seen = new Map();
  return names.map((name) => `${name}/${seen.set(name, (seen.get(name) ?? 0) + 1).get(name)}`);
}

/** The elements that have the selection and the focus. */
const inUse = () => [
  getSelection().isCollapsed ? null : getSelection().anchorNode.parentElement,
  document.activeElement,
];
const isInUse = (node) => inUse().some((element) => node.contains(element));

function patch(parent, children) {
  const wanted = children.flat(Infinity).filter(Boolean);
  const names = numbered(wanted.map((child) => child.name ?? "text"));
  const present = [...parent.childNodes];
  const old = new Map(
    numbered(present.map((node) => described.get(node)?.name ?? "text")).map((name, at) => [name, present[at]]),
  );
  const nodes = names.map(
    (name, at) => old.get(name) ?? (wanted[at].tag ? document.createElement(wanted[at].tag) : new Text()),
  );
  const staying = new Set(nodes);
  for (const node of present) if (!staying.has(node)) node.remove();
  nodes.forEach((node, at) => {
    if (wanted[at].tag) update(node, wanted[at]);
    else if (node.data !== String(wanted[at])) node.data = wanted[at];
    const next = at ? nodes[at - 1].nextSibling : parent.firstChild;
    if (next === node) return;
    // A node that is moved loses the focus and the selection, so the others go round it.
    if (node.parentNode && isInUse(node))
      while (node.previousSibling !== (nodes[at - 1] ?? null)) node.previousSibling.remove();
    else parent.insertBefore(node, next);
  });
}

// What the page has asked its source for, by name. A slot goes once a drawing does not need it.
const slots = new Map();

/** Return the slot with the last answer. `isOld` says that this was to another request. */
function need(name, request, load) {
  if (!slots.has(name)) slots.set(name, { name });
  const slot = slots.get(name);
  const asked = JSON.stringify(request);
  slot.isNeeded = true;
  if (slot.asked !== asked) {
    Object.assign(slot, { asked, isOld: true, load: () => load(request, slot.value) });
    fill(slot);
  }
  return slot;
}

/** Ask until the answer is to the latest request, and no work is left on it. */
async function fill(slot) {
  if (slot.isLoading) return;
  slot.isLoading = true;
  let asked;
  do {
    asked = slot.asked;
    const began = Date.now();
    const answer = await slot.load().then(
      (value) => ({ value, problem: null }),
      (error) => ({ problem: error.message }),
    );
    if (asked === slot.asked) Object.assign(slot, answer, { isOld: false });
    Object.assign(slot, { took: Date.now() - began, loaded: Date.now() });
    redraw();
  } while (slots.get(slot.name) === slot && (asked !== slot.asked || (slot.value?.isBusy && !slot.problem)));
  slot.isLoading = false;
}

const stage = { draw: null, root: document.body.appendChild(document.createElement("main")), isDue: false, chores: [] };

function isInView(element) {
  if (!element?.closest("section")) return false;
  const { top, bottom } = element.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}

/** If a change takes away what has the focus, the keyboard goes on from the nearest thing around. */
function keepingFocus(change) {
  const around = [];
  for (let it = document.activeElement; stage.root.contains(it); it = it.parentElement) around.push(it);
  change();
  const nearest = around.find((it) => it.isConnected);
  if (nearest === around[0]) return;
  nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}

/** What the reader is busy with stays where it is on the screen, whatever grows above it. */
function redraw() {
  if (stage.isDue) return;
  stage.isDue = true;
  queueMicrotask(() => {
    stage.isDue = false;
    for (const slot of slots.values()) slot.isNeeded = false;
    const anchor = inUse().find(isInView);
    const top = anchor?.getBoundingClientRect().top;
    keepingFocus(() => patch(stage.root, [stage.draw()]));
    if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
    for (const slot of slots.values()) if (!slot.isNeeded) slots.delete(slot.name);
    stage.chores = stage.chores.filter((chore) => chore() === false);
  });
}

/** Do something after the next drawing. If it returns false, it is tried after each further one. */
const afterDrawing = (chore) => stage.chores.push(chore);

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const linkTo = (fields) => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;

/** An address counts pages from 1, and the scripts from 0. */
const pageIn = (fields) => Math.max(0, (Number.parseInt(fields.page) || 1) - 1);

/** Note in the address where the reader is, without a step in the history. */
function remember(fields) {
  history.replaceState(null, "", linkTo({ ...address(), ...fields }));
}
