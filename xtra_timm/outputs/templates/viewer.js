const $ = id => document.getElementById(id);

// Strings among the children become text nodes, so no name is ever read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("i");
  made.style.background = `#${colour}`;
  return made;
}

// A round dot or line of so many pixels on the screen, whatever the zoom. `places` are in its SVG's own units.
function stroke(places, width, colour) {
  const line = document.createElementNS("http://www.w3.org/2000/svg", "path");
  line.setAttribute("d", `M${places[0]} L${places.join(" ")}`);
  line.style = `stroke: #${colour}; fill: none; stroke-width: ${width}px; stroke-linecap: round; stroke-linejoin: round;
    vector-effect: non-scaling-stroke`;
  return line;
}

// From a grey PNG in base 64. A page that was opened from the disk may not read the pixels of other files.
async function decodeLabels(text) {
  const image = element("img", { src: `data:image/png;base64,${text}` });
  await image.decode();
  const { width, height } = image;
  const context = element("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  const rgba = context.getImageData(0, 0, width, height).data;
  const values = new Uint8Array(width * height).map((_, i) => rgba[4 * i]);
  return { width, height, values, at: (x, y) => values[Math.floor(y * height) * width + Math.floor(x * width)] };
}

// `colours` has six hexadecimal digits for each label, or null for one that stays clear.
function paint(canvas, labels, colours) {
  const bytes = colours.flatMap(colour => (colour ? `${colour}ff` : "00000000").match(/../g).map(pair => parseInt(pair, 16)));
  const table = new Uint32Array(Uint8Array.from(bytes).buffer);
  const pixels = new ImageData(labels.width, labels.height);
  const words = new Uint32Array(pixels.data.buffer);
  for (let i = 0; i < words.length; i++) words[i] = table[labels.values[i]];
  Object.assign(canvas, { width: labels.width, height: labels.height }).getContext("2d").putImageData(pixels, 0, 0);
}

// A photo under its layers, with zoom and a slider for the tint. Places are fractions of the photo's sides.
class Viewer {
  onPoint = () => {};
  onStep = () => {}; // to the next picture, or with -1 to the one before
  onStroke = null; // if set, one pointer draws, and it takes two, Shift or another button to pan
  #pointers = new Map();
  #stroke = null;
  #view = { zoom: 1, x: 0.5, y: 0.5 };

  constructor(stage) {
    [this.stage, this.sheet, this.photo] = [stage, stage.firstElementChild, stage.querySelector("img")];
    this.photo.addEventListener("load", () => this.#place());
    new ResizeObserver(() => this.#place()).observe(stage);
    stage.addEventListener("wheel", event => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.25 : 0.8, this.#at(event));
    }, { passive: false });
    stage.addEventListener("contextmenu", event => event.preventDefault());
    stage.addEventListener("pointerdown", event => this.#down(event));
    stage.addEventListener("pointermove", event => this.#move(event));
    for (const type of ["pointerup", "pointercancel"]) stage.addEventListener(type, event => this.#up(event));
    $("zoom-in").onclick = () => this.zoom(1.5);
    $("zoom-out").onclick = () => this.zoom(1 / 1.5);
    $("tint").addEventListener("input", () => this.setTint($("tint").value));
  }

  setTint(percent) {
    $("tint").value = percent;
    document.body.style.setProperty("--tint", $("tint").value / 100);
  }

  show(source, name) {
    if (this.photo.getAttribute("src") === source) return;
    this.#view = { zoom: 1, x: 0.5, y: 0.5 };
    Object.assign(this.photo, { src: source, alt: name });
  }

  zoom(factor, [x, y] = [this.#view.x, this.#view.y]) {
    const view = this.#view, zoom = Math.min(32, Math.max(1, view.zoom * factor)), kept = view.zoom / zoom;
    this.#view = { zoom, x: x + (view.x - x) * kept, y: y + (view.y - y) * kept };
    this.#place();
  }

  // Returns whether the key was one of the viewer's: + and - zoom, left and right change the picture, and Shift with an
  // arrow pans. A slider or a list that has the focus is left with up and down.
  key(event) {
    const step = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return false;
    if (factor) this.zoom(factor);
    else if (step && event.shiftKey) this.#pan(...step);
    else if (step?.[0]) this.onStep(-Math.sign(step[0]));
    else return false;
    event.preventDefault();
    return true;
  }

  #pan(right, down) {
    this.#view.x -= right / this.sheet.offsetWidth;
    this.#view.y -= down / this.sheet.offsetHeight;
    this.#place();
  }

  #place() {
    const { naturalWidth, naturalHeight } = this.photo, { clientWidth, clientHeight } = this.stage, view = this.#view;
    if (!naturalWidth || !clientWidth) return;
    const scale = view.zoom * Math.min(clientWidth / naturalWidth, clientHeight / naturalHeight);
    const [width, height] = [naturalWidth * scale, naturalHeight * scale];
    const within = (centre, shown) => shown >= 1 ? 0.5 : Math.min(1 - shown / 2, Math.max(shown / 2, centre));
    [view.x, view.y] = [within(view.x, clientWidth / width), within(view.y, clientHeight / height)];
    const box = { width, height, left: clientWidth / 2 - view.x * width, top: clientHeight / 2 - view.y * height };
    for (const side in box) this.sheet.style[side] = `${box[side]}px`;
  }

  #at(event) {
    const box = this.sheet.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  }

  #point(event) {
    const place = this.#at(event), isInside = place.every(value => value >= 0 && value < 1);
    this.onPoint(isInside ? place : null);
    if (!isInside || !this.#stroke) return;
    this.#stroke.push(place);
    this.onStroke(this.#stroke, false);
  }

  #down(event) {
    this.stage.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, event);
    const draws = this.onStroke && this.#pointers.size === 1 && event.button === 0 && !event.shiftKey;
    if (this.#stroke) this.onStroke([], false);
    this.#stroke = draws ? [] : null;
    this.#point(event);
  }

  #move(event) {
    this.#point(event);
    const before = this.#pointers.get(event.pointerId);
    if (!before || this.#stroke) return;
    this.#pointers.set(event.pointerId, event);
    const other = [...this.#pointers.values()].find(pointer => pointer !== event), count = this.#pointers.size;
    const gap = pointer => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
    if (other) this.zoom(gap(event) / gap(before), this.#at(other));
    this.#pan((event.clientX - before.clientX) / count, (event.clientY - before.clientY) / count);
  }

  #up(event) {
    this.#pointers.delete(event.pointerId);
    if (this.#stroke?.length) this.onStroke(event.type === "pointerup" ? this.#stroke : [], event.type === "pointerup");
    this.#stroke = null;
  }
}
