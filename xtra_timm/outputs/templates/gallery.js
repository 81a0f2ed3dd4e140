const BATCH = 48;
const BLACK = "000000";
// In place of the names, for a result of a release that had none.
const BLANK = element("canvas", { width: 1, height: 1 }).toDataURL().split(",")[1];
const HELP = {
  names: "A name means the same in every picture. What the model cannot name is unknown, and keeps its factor's number.",
  factors: "A factor is a part that the model found without labels. Its number holds among objects of one kind, "
    + "and 0 is the background.",
  parts: "These are the parts that the model was given.",
};
const BY_NAME = "By name", TO_CHECK = "To check first";
const defaults = { view: page.views.at(page.start)?.key, part: page.part, file: "", kind: "", order: "", open: "", tint: "50" };
const viewer = new Viewer($("stage"));
let state = {}, listed = [], opened = null;

const pictures = count => `${count} picture${count === 1 ? "" : "s"}`;
const viewIndex = () => Math.max(0, page.views.findIndex(view => view.key === state.view));
const currentView = () => page.views[viewIndex()];
const isChosen = entry => [entry.part, entry.name].some(name => `${name}/`.startsWith(`${state.part}/`));
const colours = () => currentView().entries.map(entry => !state.part || isChosen(entry) ? entry.colour : BLACK);

// Each picture's labels come in a script of their own, which calls this.
function sketches(found) {
  document.currentScript.found = found;
}

function sketchesOf(item) {
  return item.sketches ?? new Promise((resolve, reject) => {
    const script = element("script", { src: item.script, onerror: reject });
    script.onload = () => (script.remove(), resolve(script.found));
    document.head.append(script);
  });
}

async function drawTile(canvas) {
  const asked = canvas.asked = Symbol(), index = viewIndex();
  const labels = await decodeLabels((await sketchesOf(canvas.item)).views[index] ?? BLANK);
  if (asked !== canvas.asked) return;
  paint(canvas, labels, colours());
  canvas.dataset.drawn = `${state.view} ${state.part}`;
}

// Only the tiles near the window hold pixels.
const nearby = new IntersectionObserver(changes => {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting) drawTile(target);
    else Object.assign(target, { asked: null, width: 0 });
  }
}, { rootMargin: "600px" });

function sharesTable(rows) {
  const widest = Math.max(...rows.map(row => Math.abs(row.share)));
  const signed = value => (value < 0 ? "" : "+") + value.toFixed(2);
  const line = (...cells) => element("tr", {}, ...cells.map(cell => element("td", {}, ...[cell].flat())));
  const lines = rows.map(({ name, colour, share }) => {
    const bar = element("b");
    Object.assign(bar.style, { width: `${100 * Math.abs(share) / widest}%`, background: share > 0 ? "#6c6" : "#d66" });
    return line([swatch(colour), name], signed(share), bar);
  });
  return element("table", {}, ...lines, line("Logit", signed(rows.reduce((sum, row) => sum + row.share, 0)), ""));
}

// What is said of a picture, on its card and in the large view.
function factsOf(item) {
  const reasons = (item.check ?? []).map(reason => element("li", {}, reason));
  const check = element("div", { className: "check warning" }, element("b", {}, "Check"), element("ul", {}, ...reasons));
  return [...reasons.length ? [check] : [], ...item.rows ? [sharesTable(item.rows)] : []];
}

// A doubtful landmark is a ring, and the others are dots.
function pointsOf(item, width) {
  const layer = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  layer.setAttribute("viewBox", `0 0 ${(item.size ?? [1, 1]).join(" ")}`);
  for (const [, colour, x, y, , isDoubtful] of item.points ?? []) {
    const [rim, middle] = isDoubtful ? [colour, BLACK] : [BLACK, colour];
    layer.append(stroke([[x, y]], width + 3, rim), stroke([[x, y]], width, middle));
  }
  return layer;
}

function tile(item) {
  const canvas = element("canvas", { item, width: 0 });
  const photo = element("img", { className: "photo", src: item.photo, alt: item.name, loading: "lazy" });
  const button = element("button", { onclick: () => go({ open: item.id }, true) }, photo, canvas, pointsOf(item, 4));
  nearby.observe(canvas);
  const caption = element("figcaption", {}, item.note ? `${item.name}\n${item.note}` : item.name);
  return element("figure", {}, button, caption, ...factsOf(item));
}

const atEnd = new IntersectionObserver(changes => changes.at(-1).isIntersecting && addTiles(), { rootMargin: "1200px" });

function addTiles() {
  const shown = $("tiles").childElementCount;
  $("tiles").append(...listed.slice(shown, shown + BATCH).map(tile));
  atEnd.disconnect();
  if (shown + BATCH < listed.length) atEnd.observe($("more"));
}

function showLegend(among) {
  const { entries } = currentView(), index = viewIndex(), counts = new Map();
  for (const item of among) {
    for (const part of new Set(item.has[index].map(label => entries[label].part))) counts.set(part, (counts.get(part) ?? 0) + 1);
  }
  const chip = (part, ...children) => element("button", {
    onclick: () => go({ part: part === state.part ? "" : part }), ariaPressed: String(part === state.part), value: part,
  }, ...children);
  const shown = entries.filter((entry, i) => counts.has(entry.part) && entries.findIndex(e => e.part === entry.part) === i);
  const focused = $("legend").contains(document.activeElement) ? document.activeElement.value : null;
  $("legend").replaceChildren(chip("", "All"), ...shown.map(({ part, colour }) =>
    chip(part, swatch(colour), part, " ", element("small", {}, `(${pictures(counts.get(part))})`))));
  [...$("legend").children].find(button => button.value === focused)?.focus();
  $("help").textContent = HELP[currentView().type];
}

function showList() {
  const { entries } = currentView(), index = viewIndex(), plain = text => text.normalize().toLowerCase();
  const among = items.filter(item => plain(item.name).includes(plain(state.file.trim()))
    && (!state.kind || item.kinds.includes(state.kind)));
  const chosen = entries.map(isChosen);
  listed = among.filter(item => !state.part || item.has[index].some(label => chosen[label]));
  if (state.order === "unsure") listed.sort((a, b) => a.sure - b.sure);
  if (state.order === "name") listed.sort((a, b) => a.name < b.name ? -1 : 1);
  showLegend(among);
  $("count").textContent = `${listed.length} of ${pictures(items.length)}` + (state.part && ` with ${state.part}`)
    + (unread ? `, and ${unread} more without a result` : "");
  $("nothing").hidden = listed.length > 0;
  nearby.disconnect();
  $("tiles").replaceChildren();
  addTiles();
}

async function showLarge(item) {
  opened = item;
  if (!item) return $("large").close();
  if (!$("large").open) $("large").showModal();
  const index = viewIndex(), { entries } = currentView(), [canvas, sharp] = viewer.sheet.querySelectorAll("canvas, .tint");
  const place = listed.indexOf(item), own = new Map(item.has[index].map(label => [entries[label].part, entries[label].colour]));
  $("name").textContent = item.name;
  $("facts").replaceChildren(...item.note ? [element("h2", {}, item.note)] : [], ...factsOf(item));
  $("own").hidden = Boolean(item.rows);
  $("previous").disabled = place <= 0;
  $("next").disabled = place === listed.length - 1;
  $("own").replaceChildren(...[...own].map(([part, colour]) => element("span", {}, swatch(colour), part)));
  viewer.show(item.photo, item.name);
  viewer.sheet.querySelector("svg").replaceWith(pointsOf(item, 8));
  viewer.onPoint = () => {};
  canvas.width = 0;
  // The label file has these very colours, at the picture's full size.
  canvas.hidden = Boolean(item.labels) && index === page.written && !state.part;
  sharp.hidden = !canvas.hidden;
  if (canvas.hidden) sharp.src = item.labels;
  const found = await sketchesOf(item), texts = [found.objects, ...page.views.map((_, i) => found.views[i])];
  const [objects, ...labels] = await Promise.all(texts.map(text => decodeLabels(text ?? BLANK)));
  if (opened !== item || index !== viewIndex()) return;
  paint(canvas, labels[index], colours());
  viewer.onPoint = at => $("pointed").textContent = at ? describe(at, labels, objects, found.kinds) : "Point at a part.";
  viewer.onPoint(null);
}

function describe(at, labels, objects, kinds) {
  const { offsetWidth, offsetHeight } = viewer.sheet, size = opened.size;
  const near = opened.points?.find(([, , x, y]) =>
    Math.hypot((x / size[0] - at[0]) * offsetWidth, (y / size[1] - at[1]) * offsetHeight) < 8);
  if (near) return `${near[0]} at ${near[2]}, ${near[3]} · confidence ${near[4]}`;
  if (!labels[viewIndex()].at(...at)) return "Background (0)";
  const number = objects.at(...at), words = number ? [`Object ${number}` + (kinds[number] ? `, ${kinds[number]}` : "")] : [];
  const level = currentView().type === "names" ? page.level : viewIndex();
  for (const index of [page.views.findIndex(view => view.type === "names"), level].filter(index => index >= 0)) {
    const { type, entries } = page.views[index], { part, value, colour } = entries[labels[index].at(...at)];
    const row = opened.rows?.find(row => row.colour === colour);
    words.push(row?.name ?? (type === "factors" ? `${part} of ${entries.length}` : `${part} (${value})`));
  }
  return words.join(" · ");
}

// The address holds the whole state, so a reload, a bookmark and Back all give the same view.
function go(changes, isStep = false) {
  const differing = Object.entries({ ...state, ...changes }).filter(([key, value]) => value !== defaults[key]);
  history[isStep ? "pushState" : "replaceState"](isStep || history.state, "", `#${new URLSearchParams(differing)}`);
  follow();
}

function follow() {
  const before = state;
  state = { ...defaults, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  for (const key of ["view", "file", "kind", "order"]) if ($(key).value !== state[key]) $(key).value = state[key];
  viewer.setTint(state.tint);
  const differs = key => state[key] !== before[key];
  if (["view", "part", "file", "kind", "order"].some(differs)) showList();
  if (["view", "part", "open"].some(differs)) showLarge(items.find(item => item.id === state.open));
}

function step(by) {
  const item = listed[listed.indexOf(opened) + by];
  if (item) go({ open: item.id });
}

// A search has its ranking, and no other order.
function offerOrders() {
  const isRanked = ![BY_NAME, TO_CHECK].includes(givenOrder), toCheck = !isRanked && items.some(item => item.check?.length);
  $("order").add(new Option(toCheck ? TO_CHECK : givenOrder, ""));
  if (toCheck) $("order").add(new Option(BY_NAME, "name"));
  if (!isRanked) $("order").add(new Option("Least sure first", "unsure"));
}

if (items.length) {
  const kinds = [...new Set(items.flatMap(item => item.kinds))].sort();
  for (const item of items) {
    item.id ??= item.name.toWellFormed();
    item.photo ??= "data:,";
    item.has = page.views.map((_, i) => item.has[i] ?? []);
  }
  $("view").append(...page.views.map(view => new Option(view.label, view.key)).reverse());
  $("kind").append(...kinds.map(kind => new Option(kind, kind)));
  $("kind").parentElement.hidden = !kinds.length;
  offerOrders();
  $("clear").onclick = () => go({ file: "", kind: "", part: "" });
  $("filters").open = innerWidth > 700;
  $("view").onchange = () => go({ view: $("view").value, part: "" });
  for (const key of ["file", "kind", "order"]) $(key).oninput = () => go({ [key]: $(key).value });
  $("tint").onchange = () => go({ tint: $("tint").value });
  $("previous").onclick = () => step(-1);
  $("next").onclick = () => step(1);
  $("close").onclick = () => $("large").close();
  $("large").onclose = () => opened && (history.state ? history.back() : go({ open: "" }));
  viewer.onStep = step;
  addEventListener("keydown", event => opened && viewer.key(event));
  addEventListener("popstate", follow);
  follow();
}
