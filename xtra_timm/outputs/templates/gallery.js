const levelButtons = document.querySelectorAll("button[data-level]");
const factorButtons = document.querySelectorAll("button[data-factor]");
const visible = new Set();
let level = Number(document.querySelector("nav[data-level]:not([hidden])").dataset.level);
let chosen = -1;

// The labels are inline because a page opened from the disk may not read the pixels of other files.
async function labelsAt(veil, at) {
  const image = new Image();
  image.src = `data:image/png;base64,${veil.dataset.labels.split(" ")[at]}`;
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, image.width, image.height);
}

// A canvas in which each pixel has the RGBA that `paint` gives to its part at a level.
function painted(labels, tree, at, paint) {
  const table = Array.from({ length: tree.colours[at].length / 6 }, (_, part) => paint(part));
  const pixels = new ImageData(labels.width, labels.height);
  for (let i = 0; i < pixels.data.length; i += 4) pixels.data.set(table[labels.data[i]], i);
  const canvas = new OffscreenCanvas(labels.width, labels.height);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function halfTint(labels, tree, at) {
  const channel = (part, c) => parseInt(tree.colours[at].substr(6 * part + 2 * c, 2), 16) / 2;
  return painted(labels, tree, at, part => [channel(part, 0), channel(part, 1), channel(part, 2), 255]);
}

async function draw(link) {
  const [overlay, tint, veil] = link.children;
  const tree = JSON.parse(veil.dataset.tree);
  const wanted = level;
  const [labels, tinted] = await Promise.all([labelsAt(veil, level), labelsAt(veil, tree.level)]);
  if (wanted !== tree.level) await overlay.decode();
  if (wanted !== level) return; // a later call draws the level that was chosen meanwhile
  tint.width = veil.width = labels.width;
  tint.height = veil.height = labels.height;
  if (level !== tree.level) {
    // The overlay is half photo and half tint, so another level takes its tint away and adds its own.
    const context = tint.getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(overlay, 0, 0, tint.width, tint.height);
    context.globalCompositeOperation = "difference";
    context.drawImage(halfTint(tinted, tree, tree.level), 0, 0);
    context.globalCompositeOperation = "lighter";
    context.drawImage(halfTint(labels, tree, level), 0, 0);
  }
  if (chosen >= 0) {
    veil.getContext("2d").drawImage(painted(labels, tree, level, part => [0, 0, 0, part === chosen ? 0 : 215]), 0, 0);
  }
  Object.assign(veil.dataset, { shown: chosen, level });
}

function show(newLevel, newFactor) {
  [level, chosen] = [newLevel, newFactor];
  levelButtons.forEach(button => button.setAttribute("aria-pressed", Number(button.dataset.level) === level));
  factorButtons.forEach(button => button.setAttribute("aria-pressed", Number(button.dataset.factor) === chosen));
  document.querySelectorAll("nav[data-level]").forEach(nav => nav.hidden = Number(nav.dataset.level) !== level);
  visible.forEach(draw);
}

const watcher = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) { visible.add(target); draw(target); } else visible.delete(target);
  }
}, { rootMargin: "400px" });
document.querySelectorAll("figure a").forEach(link => watcher.observe(link));
levelButtons.forEach(button => button.addEventListener("click", () => show(Number(button.dataset.level), -1)));
factorButtons.forEach(button => button.addEventListener("click", () => show(level, Number(button.dataset.factor))));
show(level, chosen);
