// The controls.

function tell(status, problem = "") {
  byId("status").textContent = status;
  byId("problem").textContent = problem;
  byId("problem").hidden = !problem;
}

async function answerFile(file) {
  if (!file || byId("controls").disabled) return;
  closeWebcam();
  byId("controls").disabled = true;
  byId("answer").hidden = true;
  tell(`Looking at ${file.name}…`);
  const started = performance.now();
  let picture;
  try {
    picture = await openPicture(file);
    const region = {{ "findRegion(picture)" if preprocessing.region else "[0, 0, picture.width, picture.height]" }};
{% if preprocessing.tile %}
    tell(`Looking at ${file.name}, in ${countTiles(region)} tiles…`);
{% endif %}
    const { outputs, heat } = await runModel(model, picture);
    showAnswer(outputs);
    showPictures(picture, region, heat, outputs);
    byId("answer").hidden = false;
    tell(`${file.name} took ${((performance.now() - started) / 1000).toFixed(1)} seconds.`);
  } catch (error) {
    tell("", `There is no answer for ${file.name}. ${error.message}`);
  }
  picture?.bitmap.close();
  byId("controls").disabled = false;
}

// A phone has its own camera screen. On a laptop, the first click opens the webcam and the second takes the photo.
async function takePhoto() {
  const webcam = byId("webcam");
  if (matchMedia("(pointer: coarse)").matches) return byId("phone-camera").click();
  if (webcam.videoWidth && webcam.srcObject) {
    const frame = new OffscreenCanvas(webcam.videoWidth, webcam.videoHeight);
    frame.getContext("2d").drawImage(webcam, 0, 0);
    return answerFile(new File([await frame.convertToBlob()], "your photo"));
  }
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 4096 } } });
    closeWebcam();
    webcam.srcObject = stream;
    webcam.hidden = false;
    tell("Click “Take a photo” again when you are ready.");
  } catch {
    tell("", "No camera could be opened. It needs your permission, and a page on HTTPS or localhost.");
  }
}

function closeWebcam() {
  byId("webcam").srcObject?.getTracks().forEach((track) => track.stop());
  byId("webcam").srcObject = null;
  byId("webcam").hidden = true;
}

byId("choose").onclick = () => byId("file").click();
byId("take").onclick = takePhoto;
for (const input of [byId("file"), byId("phone-camera")]) {
  input.onchange = async () => {
    await answerFile(input.files[0]);
    input.value = ""; // The same file can then be chosen again.
  };
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  answerFile(event.dataTransfer.files[0]);
};

tell("Loading the model ({{ model_megabytes | thousands }} MB)…");
const model = await loadModel().catch((error) => tell("", error.message));
if (model) tell("The model is ready.");
byId("controls").disabled = !model;
