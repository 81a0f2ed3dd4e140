const ERASER = null;
const STATES = { unmarked: "No marks yet.", marked: "Marks saved.", accepted: "Accepted.", empty: "Shows nothing." };
const viewer = new Viewer($("stage")), tiles = new Map();
let overview = { parts: [], offered: [], marked: [], unreadable: [], saving: {} };
let current = 0, tool = "background", marks = [], drawing = [], shownRevision = -1, sending = Promise.resolve();
let isRefreshing = false, isStale = false, problem = "";

const colours = () => overview.parts.map(part => part.colour);

async function ask(path, change) {
  const options = change && { method: "POST", body: JSON.stringify(change), keepalive: true };
  const response = await fetch(path, options).catch(() => {
    throw Error("The server does not answer, so nothing more is saved. Run xtra label again.");
  });
  if (!response.ok) throw Error(await response.text());
  return response.json();
}

function say(text, isProblem = false) {
  Object.assign($("status"), { textContent: problem || text, className: problem || isProblem ? "warning" : "" });
}

// Changes go one after another, and none waits for the model.
function send(change) {
  const picture = current;
  problem = "";
  const sent = sending.then(() => ask("change", { picture, ...change }));
  sending = sent.catch(error => say(problem = error.message)).then(() => void refresh());
  return sent.catch(() => null);
}

function drawMarks() {
  const dot = ({ name, places }, width, colour) => {
    const line = document.createElementNS("http://www.w3.org/2000/svg", "path");
    line.setAttribute("d", `M${places[0]} L${places.join(" ")}`);
    line.style = `stroke: #${colour ?? overview.parts.find(part => part.name === name)?.colour ?? "888"}; fill: none;
      stroke-width: ${width}px; stroke-linecap: round; stroke-linejoin: round; vector-effect: non-scaling-stroke`;
    return line;
  };
  const all = [...marks, ...drawing.length ? [{ name: tool, places: drawing }] : []];
  $("marks").replaceChildren(...all.flatMap(mark => [dot(mark, 11, "fff"), dot(mark, 7)]));
}

// The borders between the model's own factors, where no part lies yet.
function drawPieces(factors, labels) {
  const { width, height, values } = factors, pixels = new ImageData(width, height);
  for (let i = 0; i < values.length - width; i++) {
    const isBorder = values[i] !== values[i + width] || ((i + 1) % width && values[i] !== values[i + 1]);
    if (isBorder && !labels.values[i]) pixels.data.fill(255, 4 * i, 4 * i + 4);
  }
  Object.assign($("pieces"), { width, height }).getContext("2d").putImageData(pixels, 0, 0);
}

function drawTools() {
  const button = (value, ...children) => element("button", {
    ariaPressed: String(tool === value), onclick: () => choose(value),
  }, ...children);
  const focused = [...$("tools").children].indexOf(document.activeElement);
  const parts = overview.parts.map(({ name, colour }) => button(name, swatch(colour), name));
  $("tools").replaceChildren(...parts, button(ERASER, "Eraser"));
  $("tools").children[focused]?.focus();
  $("rename").disabled = tool === ERASER || tool === "background";
}

function choose(name) {
  tool = name;
  drawTools();
}

function drawOverview() {
  const { marked, unreadable, offered, saving, revision } = overview;
  for (const option of $("picture").options) {
    const note = unreadable.includes(option.index) ? " (unreadable)" : marked.includes(option.index) ? " ✓" : "";
    if (option.note !== note) Object.assign(option, { note, textContent: names[option.index] + note });
  }
  $("suggested").disabled = !offered.some(index => index !== current);
  $("save").disabled = saving.state === "working" || !marked.length;
  $("saving").textContent = {
    working: "Saving. Each marked picture is read up to six times, which can take some minutes.",
    failed: saving.message,
    saved: (saving.revision === revision ? "Saved." : "Saved before your latest marks.")
      + " This measures the whole folder. Add --scale PIXELS_PER_MM for millimetres.",
  }[saving.state] ?? `${marked.length} of ${names.length} pictures are marked.`;
  Object.assign($("command"), { textContent: saving.command, hidden: !saving.command });
  const others = [...offered, ...marked.slice(-4)];
  for (const index of tiles.keys()) if (!others.includes(index)) tiles.delete(index);
  for (const index of others.filter(index => !tiles.has(index))) {
    const photo = element("img", { src: `photo/${index}?small`, alt: names[index] });
    const button = element("button", { onclick: () => open(index) }, photo, element("canvas", { width: 0 }));
    tiles.set(index, element("figure", {}, button, element("figcaption", {}, names[index])));
  }
  const order = others.map(index => tiles.get(index));
  if (order.some((tile, i) => tile !== $("strip").children[i]) || order.length !== $("strip").childElementCount) {
    $("strip").replaceChildren(...order);
  }
}

async function readOverview() {
  const before = JSON.stringify(overview.parts);
  overview = await ask("overview");
  if (JSON.stringify(overview.parts) !== before) drawTools();
  drawOverview();
}

async function showCurrent() {
  const index = current, [own] = await Promise.all([ask(`marks/${index}`), overview.parts.length || readOverview()]);
  if (index !== current) return;
  marks = own.marks;
  drawMarks();
  $("undo").disabled = !own.undo;
  const found = await ask(`parts/${index}`);
  const [labels, factors] = await Promise.all([found.labels, found.factors].map(decodeLabels));
  if (found.count !== overview.parts.length) await readOverview();
  if (index !== current) return;
  paint($("labels"), labels, colours());
  drawPieces(factors, labels);
  $("labels").dataset.revision = shownRevision = found.revision;
  $("accept").disabled = own.state === "accepted" || !labels.values.some(Boolean);
  say(overview.parts.length > 1 ? STATES[own.state] : "Add a part's name, and then click on that part.");
}

// The other pictures follow one at a time, and give way to any new mark.
async function showOthers() {
  for (const [index, tile] of tiles) {
    if (isStale) return;
    if (tile.revision === overview.revision || overview.parts.length < 2) continue;
    const found = await ask(`parts/${index}?small`).catch(() => null);
    if (found) paint(tile.querySelector("canvas"), await decodeLabels(found.labels), colours());
    tile.dataset.revision = tile.revision = found?.revision ?? overview.revision;
  }
}

async function refresh(withCurrent = true) {
  isStale ||= withCurrent;
  if (isRefreshing) return;
  isRefreshing = true;
  do {
    const wasStale = isStale;
    isStale = false;
    if (wasStale) await showCurrent().catch(error => say(error.message, true));
    if (isStale) continue;
    await readOverview().then(showOthers).catch(error => say(error.message, true));
    isStale ||= !wasStale && shownRevision >= 0 && overview.revision !== shownRevision; // another tab has marked
  } while (isStale);
  isRefreshing = false;
}

function open(index) {
  if (!(index in names)) return;
  [current, marks, shownRevision, problem] = [index, [], -1, ""];
  history.replaceState(null, "", `#${index}`);
  $("picture").selectedIndex = index;
  $("labels").width = $("pieces").width = 0;
  $("labels").dataset.revision = "";
  $("accept").disabled = true;
  viewer.show(`photo/${index}`, names[index]);
  drawMarks();
  say("Reading the picture. You can mark it already.");
  refresh();
}

function openSuggested() {
  open(overview.offered.find(index => index !== current));
}

viewer.onStroke = (places, isDone) => {
  const { width, height } = viewer.sheet.getBoundingClientRect();
  const apart = (a, b) => Math.hypot((a[0] - b[0]) * width, (a[1] - b[1]) * height);
  const thinned = places.reduce((kept, at) => kept.length && apart(at, kept.at(-1)) < 6 ? kept : [...kept, at], []);
  drawing = isDone ? [] : thinned;
  if (isDone && tool === ERASER) send({ action: "erase", places: thinned.slice(0, 1000), reach: Math.min(1, 14 / width) });
  else if (isDone) {
    marks.push({ name: tool, places: thinned });
    send({ action: "mark", name: tool, places: thinned.slice(0, 1000) });
  }
  drawMarks();
};

$("marks").setAttribute("viewBox", "0 0 1 1");
$("marks").setAttribute("preserveAspectRatio", "none");
$("more").open = innerWidth > 700;
for (const name of names) $("picture").add(new Option(name));
$("picture").onchange = () => open($("picture").selectedIndex);
$("previous").onclick = () => open(current - 1);
$("next").onclick = () => open(current + 1);
$("suggested").onclick = openSuggested;
$("undo").onclick = () => send({ action: "undo" });
$("empty").onclick = () => send({ action: "empty" });
$("accept").onclick = () => send({ action: "accept", revision: shownRevision });
$("save").onclick = () => send({ action: "save" });
$("naming").onsubmit = async event => {
  event.preventDefault();
  const named = await send({ action: "name", name: $("part").value, old: event.submitter === $("rename") ? tool : null });
  if (!named) return;
  $("part").value = "";
  await readOverview();
  choose(named.result);
};
addEventListener("keydown", event => {
  if (event.target.matches("input, select") || event.altKey) return;
  if (event.key === "z") return $("undo").click();
  if (event.ctrlKey || event.metaKey || viewer.key(event)) return;
  if (event.key === "e") choose(ERASER);
  else if (/^\d$/.test(event.key) && event.key in overview.parts) choose(overview.parts[event.key].name);
  else if (event.key === "ArrowLeft" || event.key === "ArrowRight") open(current + (event.key === "ArrowLeft" ? -1 : 1));
});
setInterval(() => document.hidden || refresh(false), 1500);
open(Number(location.hash.slice(1)) in names ? Number(location.hash.slice(1)) : 0);
