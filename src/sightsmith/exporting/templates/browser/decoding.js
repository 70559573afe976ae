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
    const cause = isHeic ? "It is a HEIC file, which this browser cannot read" : "It is damaged, or is no picture that this browser can read";
    throw new Error(`${cause}. Save it as JPEG or PNG.`);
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

// Return a picture as height × width × 3 bytes. It is read in strips, since phones allow no canvas of a photo's size.
function readPixels(picture) {
  const { width, height } = picture;
  const pixels = new Uint8Array(height * width * 3);
  const canvas = document.createElement("canvas");
  let count = 0;
  for (let top = 0; top < height; top += 512) {
    const context = draw(canvas, picture, [0, top, width, Math.min(height, top + 512)], 1);
    const rgba = context.getImageData(0, 0, canvas.width, canvas.height).data;
    for (let index = 0; index < rgba.length; index++) {
      if (index % 4 < 3) pixels[count++] = rgba[index];
    }
  }
  const beside = draw(canvas, picture, [-4, 0, 0, 4], 1).getImageData(0, 0, 4, 4).data; // This must be white.
  if (beside.some((level) => level < 250)) {
    throw new Error("This browser's privacy settings scramble pictures. Allow this site to read canvas data.");
  }
  return pixels;
}
