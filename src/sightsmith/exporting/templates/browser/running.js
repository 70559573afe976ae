// Running the model. To use it in a program of your own, take this part and "Reading a picture".

const MODEL = {
{% for name, value in model_values.items() %}
  {{ name }}: {{ value | tojson }},
{% endfor %}
};
const LIBRARY_URL = {{ library_url | tojson }};
// The browser refuses a file with any other hash. The model's is here so that it always goes with the values above.
const HASHES = {
{% for name, hash in hashes.items() %}
  {{ name | tojson }}: {{ hash | tojson }},
{% endfor %}
};

// Load onnxruntime-web and the model.
async function loadModel() {
  if (location.protocol === "file:") {
    throw new Error("A page that is opened as a file may not read its model. Put this folder on a web host, " +
      "or run “python -m http.server 8000 --bind 127.0.0.1” in it and open http://localhost:8000.");
  }
  const [script, wasm, model] = await Promise.all([
    fetchLibrary("ort.wasm.bundle.min.mjs"),
    fetchLibrary("ort-wasm-simd-threaded.wasm"),
    fetchChecked("./", "model.onnx", "no-cache").catch(() => {
      throw new Error("model.onnx could not be fetched, or was not exported with this page. Copy the folder again.");
    }),
  ]);
  const ort = await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
  ort.env.wasm.wasmBinary = wasm;
  ort.env.wasm.numThreads = 1; // More threads would need special headers from the host.
  ort.env.wasm.proxy = true; // The model runs in a worker, so that the page does not freeze.
  const session = await ort.InferenceSession.create(model).catch((error) => {
    throw new Error(`This browser cannot load the model. Try a newer one, or a device with more memory. (${error})`);
  });
  return { ort, session };
}

// Fetch a file of the library. A copy beside the page comes first, so that the folder can work offline.
function fetchLibrary(name) {
  return fetchChecked("./", name, "no-cache").catch(() => fetchChecked(LIBRARY_URL, name, "default")).catch(() => {
    throw new Error(`${LIBRARY_URL}${name} could not be fetched, or has been altered. ` +
      "Go online, or put a copy beside this page, as README.md explains.");
  });
}

async function fetchChecked(folder, name, cache) {
  const response = await fetch(folder + name, { integrity: HASHES[name], cache });
  return response.arrayBuffer();
}

// Return the model's heat map as a tensor, and its other outputs as lists of numbers. README.md explains them.
// The model takes a whole picture, and does its own resizing and cropping.
async function runModel({ ort, session }, picture) {
  const { pixels, shape } = readPixels(picture);
  const pictures = new ort.Tensor("uint8", pixels, [1, ...shape]);
  const { heat, features, ...tensors } = await session.run({ pictures }).catch((error) => {
    throw new Error(`The model failed, most likely for want of memory. Reload, and try a smaller picture. (${error})`);
  });
  const lists = Object.entries(tensors).map(([name, tensor]) => [name, Array.from(tensor.data, Number)]);
  return { heat, outputs: Object.fromEntries(lists) };
}

// Return the numbers of the classes in order of their probabilities.
function likeliestFirst(probabilities) {
  return [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
}
