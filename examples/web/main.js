// The scene and the retina of mnist-cluttered-60, and the board's pixels for each of the scene's.
const SIDE = 60, WINDOW = 12, ZOOM = 6;

const [board, answer] = ["board", "answer"].map((id) => document.getElementById(id));
const [ink, gaze] = ["ink", "gaze"].map((id) => document.getElementById(id).getContext("2d"));
Object.assign(ink, { lineWidth: 2.5 * ZOOM, lineCap: "round", lineJoin: "round", strokeStyle: "white" });
Object.assign(gaze, { lineWidth: 2, strokeStyle: "#ff3b30" });

const session = await ort.InferenceSession.create("model.onnx", { logSeverityLevel: 3 }).catch((error) => {
  answer.textContent = "Cannot load model.onnx: export it into this folder.";
  throw error;
});
let drawing = false, turn = 0; // A new stroke ends the last one's animation.

function forget(message) {
  turn += 1;
  gaze.clearRect(0, 0, SIDE * ZOOM, SIDE * ZOOM);
  answer.textContent = message;
}

function clear() {
  ink.fillRect(0, 0, SIDE * ZOOM, SIDE * ZOOM);
  forget("Ready");
}

// The board, averaged down to a uint8 (1, SIDE, SIDE, 1) image.
function scene() {
  const { data, width } = ink.getImageData(0, 0, SIDE * ZOOM, SIDE * ZOOM), sums = new Float32Array(SIDE * SIDE);
  for (let i = 0; i < width * width; i++) {
    sums[Math.floor(i / width / ZOOM) * SIDE + Math.floor((i % width) / ZOOM)] += data[4 * i];
  }
  return new ort.Tensor("uint8", Uint8Array.from(sums, (sum) => Math.round(sum / ZOOM ** 2)), [1, SIDE, SIDE, 1]);
}

async function classify() {
  const mine = turn, { steps, fixations, beliefs } = await session.run({ image: scene() });
  const count = Number(steps.data[0]), classes = beliefs.dims[2];
  for (let t = 0; t < count && mine === turn; t++) {
    const [x, y] = fixations.data.subarray(2 * t, 2 * t + 2);
    const belief = beliefs.data.subarray(t * classes, (t + 1) * classes);
    const score = Math.max(...belief);
    gaze.strokeRect((x - WINDOW / 2) * ZOOM, (y - WINDOW / 2) * ZOOM, WINDOW * ZOOM, WINDOW * ZOOM);
    answer.textContent = `${belief.indexOf(score)} (${Math.round(100 * score)}%) after fixation ${t + 1} of ${count}`;
    await new Promise((resolve) => setTimeout(resolve, 300));
  }
}

board.onpointerdown = (event) => {
  drawing = true;
  forget("");
  board.setPointerCapture(event.pointerId);
  ink.beginPath();
  ink.moveTo(event.offsetX, event.offsetY);
};
board.onpointermove = (event) => {
  if (!drawing) return;
  ink.lineTo(event.offsetX, event.offsetY);
  ink.stroke();
};
board.onpointerup = () => {
  drawing = false;
  classify();
};
document.getElementById("clear").onclick = clear;
clear();
