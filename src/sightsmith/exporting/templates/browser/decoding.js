{# These steps must give the same pixels as `decode` in images/decoding.py. #}
// Reading a picture as the model learnt to see it: upright, laid on white, and without its colour profile.

async function openPicture(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const text = new TextDecoder("latin1").decode(bytes); // It has a character for each byte, so it can be searched.
  if (/^(II[*+]\0|MM\0[*+])/.test(text)) {
    throw new Error("It is a TIFF or raw file, which browsers cannot read truly. Save it as PNG, or use example.py.");
  }
{% if preprocessing.levels %}
  if (text.startsWith("PNG", 1) && bytes[24] > 8) {
    throw new Error("It has 16 bits, of which a browser keeps only 8, so the answer would be wrong. Use example.py.");
  }
{% endif %}
  const isHeif = text.startsWith("ftyp", 4); // HEIC and AVIF files are turned upright by their decoder.
  const orientation = isHeif ? 1 : takeOrientation(bytes, text);
  const bitmap = await createImageBitmap(new Blob([bytes]), { colorSpaceConversion: "none" }).catch(() => {
    const isHeic = isHeif && text.slice(8, 40).includes("hei");
    const kind = isHeic ? "a HEIC file, which this browser cannot" : "damaged, or is no picture that this browser can";
    throw new Error(`It is ${kind} read. Save it as JPEG or PNG.`);
  });
  const [width, height] = orientation > 4 ? [bitmap.height, bitmap.width] : [bitmap.width, bitmap.height];
  if (width * height > {{ max_pixels }}) throw new Error("It has over {{ max_pixels | thousands }} pixels. Use a smaller copy.");
  return { bitmap, orientation, width, height };
}

// Return a file's EXIF or XMP orientation, and reset it in the bytes, since browsers apply it to only some formats.
function takeOrientation(bytes, text) {
  const exif = /(Exif\0\0|eXIf|EXIF.{4})(?=II\*\0|MM\0\*)/s.exec(text);
  try {
    const tiff = new DataView(bytes.buffer, exif.index + exif[0].length);
    const isLittleEndian = tiff.getUint8(0) === "I".charCodeAt(0);
    const directory = tiff.getUint32(4, isLittleEndian);
    for (let number = 0; number < tiff.getUint16(directory, isLittleEndian); number++) {
      const entry = directory + 2 + 12 * number;
      if (tiff.getUint16(entry, isLittleEndian) !== 0x0112) continue;
      const orientation = tiff.getUint16(entry + 8, isLittleEndian);
      if (orientation < 2 || orientation > 8) return 1;
      tiff.setUint16(entry + 8, 1, isLittleEndian);
      return orientation;
    }
  } catch {} // The file has no EXIF block, or a damaged one.
  return Number(/tiff:Orientation(?:="|>)([1-8])/.exec(text)?.[1] ?? 1);
}

// Draw a box of the upright picture on a canvas, and return its context, which then counts in the picture's pixels.
function draw(canvas, { bitmap, orientation, width, height }, [left, top, right, bottom], scale) {
  canvas.width = Math.max(1, Math.round(scale * (right - left)));
  canvas.height = Math.max(1, Math.round(scale * (bottom - top)));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = scale === 1 ? "low" : "high";
  context.setTransform(scale, 0, 0, scale, -scale * left, -scale * top);
  context.save();
  if ([2, 3, 6, 7].includes(orientation)) context.transform(-1, 0, 0, 1, width, 0);
  if ([3, 4, 7, 8].includes(orientation)) context.transform(1, 0, 0, -1, 0, height);
  if (orientation > 4) context.transform(0, 1, 1, 0, 0, 0);
  context.drawImage(bitmap, 0, 0);
  context.restore();
  return context;
}

// Return a picture's RGB bytes and their shape. It is read in strips, since phones allow no canvas of a photo's size.
function readPixels(picture) {
  const { width, height } = picture;
  const canvas = document.createElement("canvas");
  const beside = draw(canvas, picture, [-4, 0, 0, 4], 1).getImageData(0, 0, 4, 4).data; // This must be white.
  if (beside.some((level) => level < 250)) {
    throw new Error("This browser's privacy settings scramble pictures. Allow this site to read canvas data.");
  }
{% if preprocessing.is_framed %}
  const factor = 1; // The model finds its region or its tiles in the picture's own pixels.
{% else %}
  // The model would shrink a large photo in just this way, but would take more memory than a phone has.
  const factor = Math.max(1, Math.floor(Math.min(width, height) / {{ preprocessing.least_side }}));
{% endif %}
  const shape = [Math.ceil(height / factor), Math.ceil(width / factor), 3];
  const pixels = new Uint8Array(shape[0] * shape[1] * 3);
  const stripHeight = factor * Math.ceil(256 / factor);
  for (let top = 0; top < height; top += stripHeight) {
    const context = draw(canvas, picture, [0, top, width, Math.min(height, top + stripHeight)], 1);
    const strip = context.getImageData(0, 0, canvas.width, canvas.height);
    pixels.set(averageBlocks(strip, factor), (top / factor) * shape[1] * 3);
  }
  return { pixels, shape };
}

// Return the mean red, green and blue of each square of `factor` pixels a side, rounded as Pillow's `reduce` rounds.
function averageBlocks({ data, width, height }, factor) {
  const means = new Uint8Array(Math.ceil(height / factor) * Math.ceil(width / factor) * 3);
  let position = 0;
  for (let top = 0; top < height; top += factor) {
    for (let left = 0; left < width; left += factor) {
      const bottom = Math.min(height, top + factor);
      const right = Math.min(width, left + factor);
      const count = (bottom - top) * (right - left);
      for (let channel = 0; channel < 3; channel++) {
        let sum = count >> 1;
        for (let y = top; y < bottom; y++) {
          for (let x = left; x < right; x++) sum += data[4 * (y * width + x) + channel];
        }
        means[position++] = (sum * Math.floor(2 ** 24 / count)) >>> 24;
      }
    }
  }
  return means;
}
{% if preprocessing.region %}

// Return the model's region in a picture, whose edges are in pixels or in percentages of the sides.
function findRegion({ width, height }) {
  const sides = [width, height, width, height];
  const [left, top, right, bottom] = MODEL.region.split(",").map((edge, side) =>
    edge.endsWith("%") ? Math.round(sides[side] * parseFloat(edge) / 100) : Number(edge));
  if (!(left < right && right <= width && top < bottom && bottom <= height)) {
    throw new Error(`The region ${MODEL.region} does not lie within this picture of ${width}×${height} pixels. ` +
      "Give the model a whole picture, of the size that it was trained on.");
  }
  return [left, top, right, bottom];
}
{% endif %}
{% if preprocessing.tile %}

// Return the number of tiles that the model cuts a region into.
function countTiles([left, top, right, bottom]) {
  const { side, step, most } = MODEL.tiles;
  const along = (length) => 1 + Math.ceil(Math.max(0, length - side) / step);
  const count = along(right - left) * along(bottom - top);
  if (count > most) throw new Error(`It would make ${count} tiles, and the limit is ${most}. Give a part of it.`);
  return count;
}
{% endif %}
