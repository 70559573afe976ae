// Showing an answer. A box is a left, top, right and bottom edge, in the upright picture's pixels.

const byId = (id) => document.getElementById(id);
const asRectangle = ([left, top, right, bottom]) => [left, top, right - left, bottom - top];

function showAnswer(outputs) {
  const { heading, detail, bars } = describe(outputs);
  const needsReview = outputs.needs_review?.[0];
  const marks = [];
  if (needsReview) marks.push(`A person should look at it: ${MODEL.reasons[outputs.reason[0]]}.`);
  if (outputs.unknown?.[0] && !needsReview) marks.push("It is unlike the training pictures.");
  if (outputs.unknown?.[0]) marks.push(MODEL.unknownNote);

  byId("heading").textContent = heading + (needsReview ? " (needs review)" : "");
  byId("detail").textContent = detail ?? "";
  byId("marks").textContent = marks.join(" ");
  byId("bars").replaceChildren(...bars.map(barRow));
  byId("outputs").textContent = JSON.stringify(outputs);
}

function barRow({ name, share, text, limit, limitText = "", isChosen }) {
  const row = byId("bar-row").content.firstElementChild.cloneNode(true);
  row.className = isChosen ? "chosen" : "";
  row.cells[0].textContent = name;
  row.cells[1].className = limitText ? "bar limited" : "bar";
  row.cells[1].style.cssText = `--share: ${100 * share}%; --limit: ${100 * limit}%`;
  row.cells[2].prepend(text);
  row.querySelector("small").textContent = limitText;
  return row;
}

// Draw the picture and its heat map, with an outline around the part that the model has seen.
function showPictures(picture, region, heat, { probabilities = [], box }) {
  const whole = [0, 0, picture.width, picture.height];
  const scale = 720 / Math.max(picture.width, picture.height);
  const contexts = ["picture", "heat"].map((id) => draw(byId(id), picture, whole, scale));
  function outline(edges, colour) {
    for (const context of contexts) {
      context.strokeStyle = colour;
      context.lineWidth = 3 / scale;
      context.strokeRect(...asRectangle(edges));
    }
  }

  const view = viewBox(region);
{% if preprocessing.tile %}
  const explained = likeliestFirst(probabilities).find((number) => MODEL.hasPlace[number]); // A good part has none.
{% else %}
  const [explained] = likeliestFirst(probabilities);
{% endif %}
  const heatCaption = MODEL.heatCaption.replace("{label}", () => MODEL.classes[explained]);
  const captions = [heat ? heatCaption : "This model gives no heat map."];
  byId("heat").hidden = !heat;
  if (heat) drawHeat(contexts[1], heat, whole, {{ "whole" if preprocessing.is_framed else "view" }});

  const seen = view.map((edge, side) => (side < 2 ? Math.max : Math.min)(edge, region[side]));
  if (seen.some((edge, side) => edge !== whole[side])) {
    outline(seen, "white");
    captions.push("The white outline is the part that the model saw.");
  }
{% if preprocessing.tile %}
  const [left, top, right, bottom] = box;
  outline(box, "cyan");
  draw(byId("close-up"), picture, box, 320 / Math.max(right - left, bottom - top));
  captions.push("The last picture enlarges the blue box, where the evidence is strongest, however weak: " +
    `${left} to ${right} pixels from the left, and ${top} to ${bottom} from the top.`);
{% endif %}
  byId("caption").textContent = captions.join(" ");
}

// Turn the picture grey, so that none of its colours passes for heat, and lay the heat over the box that it covers.
function drawHeat(context, { data, dims: [, height, width] }, whole, covered) {
  const colours = new ImageData(width, height);
  data.forEach((heat, index) => {
    const violetToYellow = [60 + 390 * heat, Math.max(20, 470 * heat - 215), 160 - 200 * heat];
    colours.data.set([...violetToYellow, Math.min(190, 570 * heat)], 4 * index);
  });
  const layer = new OffscreenCanvas(width, height);
  layer.getContext("2d").putImageData(colours, 0, 0);
  context.fillStyle = "#bbb";
  for (const blend of ["saturation", "multiply"]) {
    context.globalCompositeOperation = blend;
    context.fillRect(...whole);
  }
  context.globalCompositeOperation = "source-over";
  context.drawImage(layer, ...asRectangle(covered));
}

// Return the box that the model crops or pads a region to. It reaches outside the region where there is padding.
function viewBox([left, top, right, bottom]) {
  const scales = [(bottom - top) / MODEL.outerSize[0], (right - left) / MODEL.outerSize[1]];
  if (MODEL.fit === "crop") scales.fill(Math.min(...scales));
  if (MODEL.fit === "pad") scales.fill(Math.max(...scales));
  const [height, width] = MODEL.size.map((side, axis) => side * scales[axis]);
  const [x, y] = [(left + right - width) / 2, (top + bottom - height) / 2];
  return [x, y, x + width, y + height].map(Math.round);
}
