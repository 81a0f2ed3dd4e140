let shown = null, dots = [];

const clock = seconds => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;
// A little later, so that rounding cannot give the frame before.
const jump = seconds => Object.assign($("video"), { currentTime: seconds + 0.002 }).pause();

// A path breaks where its object was not seen.
function stretchesOf(path) {
  const stretches = [[]];
  for (const [, x, y] of path) x === null ? stretches.push([]) : stretches.at(-1).push([x, y]);
  return stretches.filter(stretch => stretch.length);
}

function drawDots() {
  for (const dot of dots) dot.remove();
  dots = shown.paths.flatMap(([number, path]) => {
    const [, x, y] = path.findLast(([time]) => time <= $("video").currentTime) ?? [0, null];
    return x === null ? [] : [stroke([[x, y]], 14, "fff"), stroke([[x, y]], 10, colours[number])];
  });
  $("plot").append(...dots);
}

function show(video) {
  const { name, size, frames, damage, files, paths, moments, all } = shown = video;
  history.replaceState(null, "", `#${encodeURIComponent(name.toWellFormed())}`);
  $("video").src = files[0][1];
  $("count").textContent = `${frames} frames, ${paths.length} object(s)`;
  Object.assign($("damage"), { textContent: damage, hidden: !damage });
  $("files").replaceChildren(...files.flatMap(([text, href]) => [element("a", { href }, text), element("br")]));
  $("help").textContent = !all ? "There are none." : all > moments.length ? `The longest ${moments.length} of ${all}.` : "";
  $("moments").replaceChildren(...moments.map(({ what, at, first, last }) => element(
    "button", { onclick: () => jump(at) }, `${clock(at)} ${what} `,
    element("small", {}, first === last ? `frame ${first}` : `frames ${first} to ${last}`),
  )));
  $("plot").setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  $("plot").replaceChildren(...paths.flatMap(([number, path]) => stretchesOf(path).map(own => stroke(own, 1.5, colours[number]))));
  $("key").replaceChildren(...paths.map(([number]) => element("span", {}, swatch(colours[number]), `Object ${number} `)),
    "Click a path to go there.");
  drawDots();
}

if (videos.length) {
  $("choice").append(...videos.map(video => new Option(video.name)));
  $("choice").selectedIndex = Math.max(0, videos.findIndex(video => `#${encodeURIComponent(video.name.toWellFormed())}` === location.hash));
  $("choice").onchange = () => show(videos[$("choice").selectedIndex]);
  $("video").ontimeupdate = $("video").onseeked = drawDots;
  $("plot").onclick = event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform($("plot").getScreenCTM().inverse());
    const gap = ([, x, y]) => x === null ? Infinity : Math.hypot(x - at.x, y - at.y);
    const points = shown.paths.flatMap(([, path]) => path);
    if (points.length) jump(points.reduce((best, point) => gap(point) < gap(best) ? point : best)[0]);
  };
  $("choice").onchange();
}
