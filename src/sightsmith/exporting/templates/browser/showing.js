// Showing an answer.

const byId = (id) => document.getElementById(id);

function showAnswer(tensors, picture, seen) {
  // README.md explains each output. Whole numbers come as BigInt, and true and false as 1 and 0.
  const small = Object.entries(tensors).filter(([name]) => name !== "heat" && name !== "features");
  const outputs = Object.fromEntries(small.map(([name, tensor]) => [name, Array.from(tensor.data, Number)]));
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
  byId("outputs").textContent = JSON.stringify(outputs).replaceAll("],", "],\n ");
  showPictures(picture, seen, tensors.heat, outputs);
  byId("answer").hidden = false;
}

function barRow({ name, share, text, limit, limitText, isChosen }) {
  const row = document.createElement("tr");
  row.className = isChosen ? "chosen" : "";
  row.insertCell().textContent = name;
  const bar = row.insertCell();
  bar.className = limitText ? "bar limited" : "bar";
  bar.style.cssText = `--share: ${100 * share}%; --limit: ${100 * limit}%`;
  row.insertCell().append(text, Object.assign(document.createElement("small"), { textContent: limitText ?? "" }));
  return row;
}

// Draw the picture and its heat map, with an outline around the part that the model has seen.
function showPictures(picture, seen, heat, { probabilities = [], box }) {
  const whole = [0, 0, picture.width, picture.height];
  const scale = 720 / Math.max(picture.width, picture.height);
  const plain = draw(byId("picture"), picture, whole, scale);
  const heated = draw(byId("heat"), picture, whole, scale);
  const captions = heat ? [] : ["This model gives no heat map."];
  byId("heat").hidden = !heat;
  if (heat) {
    drawHeat(heated, heat, whole, {{ "whole" if preprocessing.is_framed else "seen" }});
{% if preprocessing.tile %}
    const explained = likeliestFirst(probabilities).find((number) => MODEL.hasPlace[number]); // A good part has no place.
{% else %}
    const [explained] = likeliestFirst(probabilities);
{% endif %}
    captions.push(MODEL.heatCaption.replace("{label}", () => MODEL.classes[explained]));
  }
  const outline = (edges, colour) => [plain, heated].forEach((context) => {
    Object.assign(context, { strokeStyle: colour, lineWidth: 3 / scale }).strokeRect(...asRectangle(edges));
  });
  if (seen[0] > 0 || seen[1] > 0 || seen[2] < picture.width || seen[3] < picture.height) {
    outline(seen, "white");
    captions.push("The white outline is the part that the model saw.");
  }
{% if preprocessing.tile %}
  const [left, top, right, bottom] = box;
  outline(box, "cyan");
  draw(byId("close-up"), picture, box, 240 / Math.max(right - left, bottom - top));
  captions.push("The last picture enlarges the blue box, where the evidence is strongest, however weak: " +
    `${left} to ${right} pixels from the left, and ${top} to ${bottom} from the top.`);
{% endif %}
  byId("caption").textContent = captions.join(" ");
}

const asRectangle = ([left, top, right, bottom]) => [left, top, right - left, bottom - top];

// Turn the picture grey, so that none of its colours passes for heat, and lay the heat over the box that it covers.
function drawHeat(context, { data, dims: [, height, width] }, whole, covered) {
  const colours = new ImageData(width, height);
  data.forEach((heat, index) => { // It runs from violet through red to yellow.
    colours.data.set([60 + 390 * heat, 20 + 470 * Math.max(0, heat - 0.5), 160 - 200 * heat, Math.min(190, 570 * heat)], 4 * index);
  });
  const layer = Object.assign(document.createElement("canvas"), { width, height });
  layer.getContext("2d").putImageData(colours, 0, 0);
  Object.assign(context, { globalCompositeOperation: "saturation", fillStyle: "grey" }).fillRect(...whole);
  Object.assign(context, { globalCompositeOperation: "source-over", fillStyle: "#0004" }).fillRect(...whole);
  context.drawImage(layer, ...asRectangle(covered));
}

// Return the left, top, right and bottom of the part of a picture that the model sees.
function seenBox({ width, height }) {
{% if preprocessing.region %}
  const sides = [width, height, width, height];
  const [left, top, right, bottom] = MODEL.region.split(",").map((edge, number) =>
    edge.endsWith("%") ? Math.round(sides[number] * parseFloat(edge) / 100) : Number(edge));
  if (!(left < right && right <= width && top < bottom && bottom <= height)) {
    throw new Error(`The model's region ${MODEL.region} does not lie within this picture of ${width}×${height} pixels. ` +
      "Give it a whole picture at the size of its training ones.");
  }
  return [left, top, right, bottom];
{% elif preprocessing.tile %}
  return [0, 0, width, height];
{% else %}
  const [outerHeight, outerWidth] = MODEL.outerSize; // The picture is resized to this, and its centre is cut out.
{% if preprocessing.fit == "squash" %}
  const [seenHeight, seenWidth] = [height * MODEL.size[0] / outerHeight, width * MODEL.size[1] / outerWidth];
{% else %}
  const scale = Math.{{ "max" if preprocessing.fit == "crop" else "min" }}(outerHeight / height, outerWidth / width);
  const [seenHeight, seenWidth] = MODEL.size.map((side) => side / scale);
{% endif %}
  return [width - seenWidth, height - seenHeight, width + seenWidth, height + seenHeight].map((edge) => Math.round(edge / 2));
{% endif %}
}
{%- if preprocessing.tile %}


// Return the number of tiles that the model cuts a box into.
function countTiles([left, top, right, bottom]) {
  const { side, step, most } = MODEL.tiles;
  const along = (length) => 1 + Math.ceil(Math.max(0, length - side) / step);
  const count = along(right - left) * along(bottom - top);
  if (count > most) throw new Error(`It would make ${count} tiles, and the limit is ${most}. Give it a smaller part.`);
  return count;
}
{%- endif %}
