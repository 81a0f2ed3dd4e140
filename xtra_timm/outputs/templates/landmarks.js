const GRIP = 12; // pixels within which a press takes a point
const viewer = new Viewer($("stage")), tab = crypto.randomUUID();
let overview = { parts: [], marked: [], left_out: [], saving: {} };
let current = 0, state = null, tool = null, specimen = 1, sending = Promise.resolve();
let points = []; // each has a name, a specimen and a place; and a confidence, while it is only the model's guess
let held = null, epoch = 0; // the epoch counts what makes an answer that is on its way out of date

const chosen = () => points.find(point => point.name === tool && point.specimen === specimen);
const say = (text, isProblem = false) => Object.assign($("status"), { textContent: text, className: isProblem ? "failure" : "" });
const fail = error => void say(error.message, true);

async function ask(path, change) {
  const options = change && { method: "POST", body: JSON.stringify(change), keepalive: true };
  const response = await fetch(path, options).catch(() => {
    throw Error("The server does not answer, so nothing more is saved. Run xtra label again.");
  });
  if (!response.ok) throw Error(await response.text());
  return response.json();
}

function draw() {
  const colours = new Map(overview.parts.slice(1).map(part => [part.name, part.colour])), own = chosen();
  if (!colours.has(tool)) tool = colours.keys().next().value ?? null;
  const shown = points.filter(point => colours.has(point.name));
  $("marks").replaceChildren(...shown.flatMap(point => {
    const colour = colours.get(point.name), width = point === own ? 13 : 9;
    const [rim, middle] = point.doubtful ? [colour, "000"] : ["confidence" in point ? "000" : "fff", colour];
    return [stroke([point.place], width, rim), stroke([point.place], width - 4, middle)];
  }));
  const several = points.some(point => point.specimen !== points[0].specimen);
  $("captions").replaceChildren(...shown.map(({ name, specimen, place }) => {
    const caption = element("span", {}, several ? `${name} (${specimen})` : name);
    Object.assign(caption.style, { left: `${100 * place[0]}%`, top: `${100 * place[1]}%` });
    return caption;
  }));
  const key = JSON.stringify([tool, ...colours]);
  if ($("tools").key !== key) {
    Object.assign($("tools"), { key }).replaceChildren(...[...colours].map(([name, colour]) =>
      element("button", { ariaPressed: String(name === tool), onclick: () => draw(tool = name) }, swatch(colour), name)));
  }
  $("rename").disabled = $("delete").disabled = tool === null;
  $("hidden").disabled = !own;
  $("remove").disabled = $("another").disabled = !points.some(point => point.specimen === specimen);
  $("accept").disabled = !points.some(point => "confidence" in point && !point.doubtful);
  $("changed").hidden = state !== "changed";
}

async function readOverview() {
  const { marked, saving, left_out } = overview = await ask("overview");
  for (const option of $("picture").options) option.textContent = names[option.index] + (marked.includes(option.index) ? " ✓" : "");
  $("save").disabled = saving.state === "working" || !marked.length;
  $("saving").className = saving.state === "failed" ? "failure" : "";
  $("saving").textContent = {
    working: "Saving.",
    failed: `The model was not saved. ${saving.message}`,
    saved: saving.current ? "The model is saved." : "The model was saved before your latest changes.",
  }[saving.state] ?? `${marked.length} of ${names.length} pictures are marked.`;
  Object.assign($("command"), { textContent: saving.command ?? "", hidden: !saving.command });
  $("left-out").textContent = left_out.join(" ");
  if (saving.state === "working") setTimeout(() => readOverview().catch(fail), 500);
}

// Show what is on the disk; and on a picture without points, perhaps the model's guesses.
async function load(withGuesses) {
  const asked = ++epoch, [own] = await Promise.all([ask(`marks/${current}?tab=${tab}`), readOverview()]);
  if (asked !== epoch || held) return;
  ({ marks: points, state } = own);
  $("undo").disabled = !own.undo;
  draw();
  const guesses = withGuesses && state === "unmarked" && overview.marked.length;
  say(guesses ? "The model is placing the points." : points.length ? "Saved." : tool ? `Click on ${tool}.` : "Add a point's name.");
  if (!guesses) return;
  const found = await ask(`parts/${current}`);
  if (asked !== epoch || held) return;
  draw(points = found.marks);
  say(points.length ? "Drag what is wrong, or accept." : `Click on ${tool}.`);
}

// Changes go one after another. After each, the page shows the disk, so that nothing looks saved that is not.
function send(change) {
  const picture = current, asked = ++epoch;
  const sent = sending.then(() => ask("change", { picture, tab, ...change }));
  sending = sent.catch(() => {});
  const reload = () => asked === epoch && load(false);
  return sent.then(async done => (await reload(), done), async error => (await reload()?.catch?.(() => {}), fail(error))).catch(fail);
}

// The first change to the model's guesses keeps all that are not doubtful.
function keep(changed, removed = []) {
  const guesses = points.filter(point => "confidence" in point && !point.doubtful);
  const placed = [...new Set([...guesses, ...changed])].filter(point => !removed.includes(point));
  points = points.filter(point => !removed.includes(point) && (!point.doubtful || changed.includes(point)));
  for (const point of placed) delete point.confidence, delete point.doubtful;
  draw();
  return send({ action: "place", points: [...placed, ...removed.map(point => ({ ...point, place: null }))] });
}

function open(index) {
  if (!(index in names)) return;
  [current, state, points, specimen, held, tool] = [index, null, [], 1, null, null];
  epoch++;
  history.replaceState(null, "", `#${index}`);
  $("picture").selectedIndex = index;
  viewer.show(`photo/${index}`, names[index]);
  draw();
  sending.then(() => load(true)).catch(fail);
}

function take(place) {
  const { width, height } = viewer.sheet.getBoundingClientRect();
  const gap = point => Math.hypot((point.place[0] - place[0]) * width, (point.place[1] - place[1]) * height);
  const near = points.filter(point => gap(point) < GRIP).sort((a, b) => gap(a) - gap(b))[0];
  // While a specimen is being clicked, a press beside one point places the next.
  if (near && (chosen() || gap(near) < GRIP / 3)) {
    ({ name: tool, specimen } = near);
    return { point: near, from: near.place, offset: near.place.map((value, i) => value - place[i]) };
  }
  if (tool === null) return null;
  const point = chosen() ?? { name: tool, specimen }, from = point.place;
  if (!from) points.push(point);
  return { point, from, offset: [0, 0] };
}

viewer.onStroke = (places, isDone) => {
  if (!places.length) { // a second finger has made it a pinch
    if (held?.from) held.point.place = held.from;
    else points = points.filter(point => point !== held?.point);
    return draw(held = null);
  }
  if (state === null || !(held ??= take(places[0]))) return;
  const { point, from, offset } = held;
  point.place = places.at(-1).map((value, i) => Math.min(1, Math.max(0, value + offset[i])));
  if (isDone) {
    const order = overview.parts.slice(1).map(part => part.name);
    const isMissing = name => !points.some(other => other.name === name && other.specimen === specimen);
    held = null;
    if (!from) tool = order.slice(order.indexOf(tool)).find(isMissing) ?? tool;
    if (!from || places.length > 1 || !offset.some(Boolean)) keep([point]);
  }
  draw();
};
viewer.onStep = by => open(current + by);
viewer.setTint(100);

for (const name of names) $("picture").add(new Option(name));
$("picture").onchange = () => open($("picture").selectedIndex);
$("previous").onclick = () => open(current - 1);
$("next").onclick = () => open(current + 1);
$("suggested").onclick = async () => {
  const from = current;
  $("suggested").disabled = true;
  say("The model is learning, and choosing a picture.");
  const offer = await sending.then(() => ask("change", { action: "offer", picture: current })).catch(fail);
  $("suggested").disabled = false;
  if (offer && from === current) offer.result === null ? say("Every other picture is marked.") : open(offer.result);
};
for (const action of ["undo", "keep", "drop", "save"]) $(action).onclick = () => send({ action });
$("accept").onclick = () => keep([]);
$("hidden").onclick = () => keep([], [chosen()]);
$("remove").onclick = () => keep([], points.filter(point => point.specimen === specimen));
$("another").onclick = () => {
  [specimen, tool] = [Math.max(...points.map(point => point.specimen)) + 1, null];
  draw();
  say(`Click on ${tool}.`);
};
$("naming").onsubmit = event => {
  event.preventDefault();
  const name = $("part").value;
  $("part").value = "";
  send({ action: "name", name });
};
$("rename").onclick = () => {
  const name = prompt(`A new name for “${tool}”`, tool);
  if (name) send({ action: "name", old: tool, name });
};
$("delete").onclick = () => confirm(`Delete “${tool}” from every picture? This cannot be undone.`) && send({ action: "delete", name: tool });
addEventListener("keydown", event => {
  if (event.target === $("part") || event.altKey || viewer.key(event)) return;
  if (event.key.toLowerCase() === "z" && !event.shiftKey) $("undo").click();
  else if (event.ctrlKey || event.metaKey) return;
  else if (event.key === "Delete" || event.key === "Backspace") $("hidden").click();
  else if (/^[1-9]$/.test(event.key) && event.key in overview.parts) draw(tool = overview.parts[event.key].name);
  else return;
  event.preventDefault();
});
open(Number(location.hash.slice(1)) in names ? Number(location.hash.slice(1)) : 0);
