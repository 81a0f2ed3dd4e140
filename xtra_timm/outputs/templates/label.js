const ERASER = null;
const STATES = {
  unmarked: "No marks yet.", marked: "Marks saved.", accepted: "Accepted.", empty: "Shows nothing.", changed: "",
};
const viewer = new Viewer($("stage")), tiles = new Map();
let overview = { parts: [], offered: [], marked: [], unreadable: [], left_out: [], saving: {} };
let current = 0, state = null, tool = "background", shownRevision = -1, sending = Promise.resolve();
let marks = [], unsaved = [], drawing = []; // on the disk; on their way to it; under the pointer
let isRefreshing = false, isStale = false, isOffline = false, problem = "";

// Undo takes back only this tab's changes. A reload is the same tab, but a copy of it is another.
if (performance.getEntriesByType("navigation")[0]?.type !== "reload" || !sessionStorage.tab) {
  sessionStorage.tab = crypto.randomUUID();
}
const tab = sessionStorage.tab;

async function ask(path, change) {
  const options = change && { method: "POST", body: JSON.stringify(change), keepalive: true };
  const response = await fetch(path, options).catch(() => {
    isOffline = true;
    throw Error("The server does not answer, so nothing more is saved. Run xtra label again.");
  });
  if (isOffline) [isOffline, isStale] = [false, true];
  if (!response.ok) throw Error(await response.text());
  return response.json();
}

function say(text, isProblem = false) {
  Object.assign($("status"), { textContent: problem || text, className: problem || isProblem ? "failure" : "" });
}

// Changes go one after another, and none waits for the model.
function post(change) {
  const picture = current;
  problem = "";
  const sent = sending.then(() => ask("change", { picture, tab, ...change }));
  sending = sent.catch(() => {}).then(() => void refresh());
  return sent;
}

// As `post`, but a failure is shown and gives null.
function send(change, failure = "That was not done.") {
  return post(change).catch(error => (say(problem = `${failure} ${error.message}`), null));
}

// Ask before a change that takes something away. A refusal is shown beside the question, which stays open.
function confirmThen(question, meaning, verb, field, changeOf, then = () => {}) {
  $("question").textContent = question;
  $("meaning").textContent = meaning;
  $("yes").textContent = verb;
  for (const id of ["new-name", "into", "refusal"]) $(id).hidden = id !== field;
  $("asking").onsubmit = event => {
    event.preventDefault();
    $("yes").disabled = true;
    post(changeOf()).then(
      done => ($("asking").close(), then(done.result)),
      error => Object.assign($("refusal"), { textContent: error.message, hidden: false }),
    ).finally(() => $("yes").disabled = false);
  };
  $("asking").showModal();
  $(field ?? "no").focus();
}

// The parts over a photo. Under them it is grey, so that each keeps its colour, and its shadows are lifted, so that seams
// on black still show. Elsewhere it is only paler, so that a blue wing is not taken for a blue part.
async function tint(holder, labels) {
  const [photo, grey, coloured] = holder.children;
  paint(coloured, labels, overview.parts.map((part, i) => i ? part.colour : null));
  holder.classList.toggle("tinted", labels.values.some(Boolean));
  if (!await photo.decode().then(() => true, () => false) || !coloured.width) return;
  const { naturalWidth: width, naturalHeight: height } = photo;
  const context = Object.assign(grey, { width, height }).getContext("2d");
  context.drawImage(photo, 0, 0);
  for (const [operation, colour] of [["saturation", "#888"], ["soft-light", "#ddd"]]) {
    Object.assign(context, { globalCompositeOperation: operation, fillStyle: colour }).fillRect(0, 0, width, height);
  }
  context.globalCompositeOperation = "destination-in";
  context.drawImage(coloured, 0, 0, width, height);
}

function drawMarks() {
  const dot = ({ name, places }, width, colour) =>
    stroke(places, width, colour ?? overview.parts.find(part => part.name === name)?.colour ?? "888");
  const waiting = [...unsaved.filter(mark => mark.picture === current), ...drawing.length ? [{ name: tool, places: drawing }] : []];
  // Only a mark that is on the disk has a white rim.
  $("marks").replaceChildren(...marks.flatMap(mark => [dot(mark, 11, "fff"), dot(mark, 7)]), ...waiting.map(mark => dot(mark, 7)));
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
  $("rename").disabled = $("delete").disabled = tool === ERASER || tool === "background";
  $("merge").disabled = $("rename").disabled || overview.parts.length < 3;
}

function choose(name) {
  tool = name;
  drawTools();
}

async function chooseNew(name) {
  await readOverview().catch(error => say(error.message, true));
  choose(name);
}

function drawSaving() {
  const { marked, saving, left_out } = overview, [summary, reasons] = $("left-out").children;
  const age = { true: "The model is saved.", false: "The model was saved before your latest changes.", null: "A model was saved earlier." };
  $("save").disabled = saving.state === "working" || !marked.length;
  $("saving").textContent = {
    working: "Saving. Each marked picture is read up to six times, which can take some minutes.",
    saved: `${age[saving.current]} This measures the whole folder. Add --scale PIXELS_PER_MM for millimetres.`,
  }[saving.state] ?? `${marked.length} of ${names.length} pictures are marked.`;
  if ($("command").textContent !== saving.command) $("command").textContent = saving.command ?? "";
  $("command").hidden = !saving.command;
  $("unsaved").hidden = saving.state !== "failed";
  if ($("unsaved").reason !== saving.message) {
    Object.assign($("unsaved"), { reason: saving.message, textContent: `The model was not saved. ${saving.message}` });
  }
  $("left-out").hidden = !left_out.length;
  summary.textContent = `The marks of ${left_out.length} picture(s) are left out`;
  if (reasons.textContent !== left_out.join("")) reasons.replaceChildren(...left_out.map(reason => element("p", {}, reason)));
}

function drawOverview() {
  const { marked, unreadable, offered } = overview;
  for (const option of $("picture").options) {
    const note = unreadable.includes(option.index) ? " (unreadable)" : marked.includes(option.index) ? " ✓" : "";
    if (option.note !== note) Object.assign(option, { note, textContent: names[option.index] + note });
  }
  $("suggested").disabled = !offered.some(index => index !== current);
  drawSaving();
  const others = [...offered, ...marked.slice(-4)].filter(index => !unreadable.includes(index));
  for (const index of tiles.keys()) if (!others.includes(index)) tiles.delete(index);
  for (const index of others.filter(index => !tiles.has(index))) {
    const photo = element("img", { src: `photo/${index}?small`, alt: names[index] });
    const layers = ["grey", "labels"].map(className => element("canvas", { className, width: 0 }));
    const button = element("button", { onclick: () => open(index) }, photo, ...layers);
    tiles.set(index, element("figure", {}, button, element("figcaption", { title: names[index] }, names[index])));
  }
  const order = others.map(index => tiles.get(index));
  if (order.some((tile, i) => tile !== $("strip").children[i]) || order.length !== $("strip").childElementCount) {
    $("strip").replaceChildren(...order);
  }
}

async function readOverview() {
  const before = JSON.stringify(overview.parts);
  overview = await ask("overview");
  if (JSON.stringify(overview.parts) !== before) {
    drawTools();
    drawMarks();
  }
  drawOverview();
}

// Whether some labels are by the parts as the page has them. If they are not, all is drawn again.
async function hasOurParts(found) {
  const agree = () => JSON.stringify(found.names) === JSON.stringify(overview.parts.map(part => part.name));
  if (!agree()) await readOverview();
  isStale ||= !agree();
  return agree();
}

async function showCurrent() {
  const index = current, [own] = await Promise.all([ask(`marks/${index}?tab=${tab}`), overview.parts.length || readOverview()]);
  if (index !== current) return;
  ({ marks, state } = own);
  drawMarks();
  $("undo").disabled = !own.undo;
  $("empty").disabled = state === "empty" || state === "changed";
  $("changed").hidden = state !== "changed";
  const found = await ask(`parts/${index}`);
  const [labels, factors] = await Promise.all([found.labels, found.factors].map(decodeLabels));
  if (!await hasOurParts(found) || index !== current) return;
  await tint(viewer.sheet, labels);
  if (index !== current) return;
  drawPieces(factors, labels);
  $("labels").dataset.revision = shownRevision = found.revision;
  $("accept").disabled = state === "accepted" || state === "changed" || !labels.values.some(Boolean);
  say(overview.parts.length > 1 ? STATES[own.state] : "Add a part's name, and then click on that part.");
}

// The other pictures follow one at a time, and give way to any new mark.
async function showOthers() {
  for (const [index, tile] of tiles) {
    if (isStale) return;
    if (tile.revision === overview.revision || (overview.parts.length < 2 && !tile.revision)) continue;
    const found = await ask(`parts/${index}?small`).catch(() => null);
    if (found && !await hasOurParts(found)) return;
    if (found) await tint(tile.firstChild, await decodeLabels(found.labels));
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
    if (wasStale) {
      const index = current;
      await showCurrent().catch(error => {
        if (index !== current) return;
        shownRevision = overview.revision ?? 0; // so that it is tried again when a file changes
        say(error.message, true);
      });
    }
    if (isStale) continue;
    await readOverview().then(showOthers).catch(error => say(error.message, true));
    isStale ||= !wasStale && shownRevision >= 0 && overview.revision !== shownRevision; // by another tab, or LabelMe
  } while (isStale);
  isRefreshing = false;
}

function open(index) {
  if (!(index in names)) return;
  [current, state, marks, shownRevision, problem] = [index, null, [], -1, ""];
  history.replaceState(null, "", `#${index}`);
  $("picture").selectedIndex = index;
  $("labels").width = $("grey").width = $("pieces").width = 0;
  $("labels").dataset.revision = "";
  viewer.sheet.classList.remove("tinted");
  $("accept").disabled = $("empty").disabled = $("undo").disabled = $("changed").hidden = true;
  viewer.show(`photo/${index}`, names[index]);
  drawMarks();
  say("Reading the picture. You can mark it already.");
  refresh();
}

function openSuggested() {
  open(overview.offered.find(index => index !== current));
}

async function addMark(mark) {
  unsaved.push(mark);
  const isSaved = await send({ action: "mark", ...mark }, "That mark was not saved.");
  unsaved = unsaved.filter(other => other !== mark);
  if (isSaved && mark.picture === current) [marks, state] = [[...marks, mark], "marked"];
  drawMarks();
}

viewer.onStep = by => open(current + by);
viewer.onStroke = (places, isDone) => {
  const { width, height } = viewer.sheet.getBoundingClientRect();
  const apart = (a, b) => Math.hypot((a[0] - b[0]) * width, (a[1] - b[1]) * height);
  const thinned = places.reduce((kept, at) => kept.length && apart(at, kept.at(-1)) < 6 ? kept : [...kept, at], []);
  drawing = isDone ? [] : thinned;
  if (isDone && tool === ERASER) send({ action: "erase", places: thinned.slice(0, 1000), reach: Math.min(1, 14 / width) });
  else if (isDone) addMark({ picture: current, name: tool, places: thinned.slice(0, 1000) });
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
$("keep").onclick = () => send({ action: "keep" });
$("drop").onclick = () => send({ action: "drop" });
$("save").onclick = () => send({ action: "save" });
$("no").onclick = () => $("asking").close();
$("accept").onclick = () => {
  $("accept").disabled = true;
  send({ action: "accept", revision: shownRevision });
};
$("empty").onclick = () => {
  if (state === "unmarked" && !unsaved.length) return send({ action: "empty" });
  confirmThen("Remove this picture's marks?", "It will teach that all of it is background. Undo brings the marks back.",
    "Remove the marks", null, () => ({ action: "empty" }));
};
$("naming").onsubmit = async event => {
  event.preventDefault();
  $("add").disabled = true;
  const named = await send({ action: "name", name: $("part").value });
  $("add").disabled = false;
  if (!named) return;
  $("part").value = "";
  await chooseNew(named.result);
};
$("rename").onclick = () => {
  $("new-name").value = $("part").value || tool;
  $("part").value = "";
  confirmThen(`Rename “${tool}”`, "It keeps its marks and its colour.", "Rename the part", "new-name",
    () => ({ action: "name", old: tool, name: $("new-name").value }), chooseNew);
  $("new-name").select();
};
$("merge").onclick = () => {
  const others = overview.parts.slice(1).filter(part => part.name !== tool);
  $("into").replaceChildren(...others.map(part => new Option(part.name, part.name)));
  confirmThen(`Merge “${tool}” into another part?`, "That part takes its marks in every picture. This cannot be undone.",
    "Merge the parts", "into", () => ({ action: "merge", old: tool, name: $("into").value }), chooseNew);
};
$("delete").onclick = () => confirmThen(`Delete “${tool}”?`, "Its marks are removed from every picture. This cannot be undone.",
  "Delete the part", null, () => ({ action: "delete", name: tool }), () => chooseNew("background"));
addEventListener("keydown", event => {
  if (event.target === $("part") || $("asking").open || event.altKey || viewer.key(event)) return;
  const key = event.key.toLowerCase();
  if (key === "z" && !event.shiftKey) $("undo").click();
  else if (event.ctrlKey || event.metaKey) return;
  else if (key === "e") choose(ERASER);
  else if (key === "h") viewer.sheet.classList.add("bare");
  else if (/^\d$/.test(key) && key in overview.parts) choose(overview.parts[key].name);
  else return;
  event.preventDefault(); // the list of pictures would jump to a name
});
for (const type of ["keyup", "blur"]) addEventListener(type, () => viewer.sheet.classList.remove("bare"));
setInterval(() => document.hidden || refresh(false), 1500);
open(Number(location.hash.slice(1)) in names ? Number(location.hash.slice(1)) : 0);
