// The list of cases, the keys, and the decisions: kept in the browser at once, and saved as CSV on request.
const review = JSON.parse(document.getElementById("review").textContent);
const DECIDED = ["decision", "upper_mm", "lower_mm"];
const element = id => document.getElementById(id);
const say = text => { element("message").textContent = text; };
const span = text => Object.assign(document.createElement("span"), { textContent: text });
let current = 0, request = 0, onScreen = null;

// A decision holds for one mask, so a changed mask starts undecided.
const storageKey = item => JSON.stringify([review.id, item.case, item.mask_key]);
const choices = item => JSON.stringify(DECIDED.map(name => item[name]));

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    say("This browser keeps nothing when the page closes. Save your decisions before you leave.");
    addEventListener("beforeunload", warnIfUnsaved);
  }
}

function warnIfUnsaved(event) {
  if (review.cases.some(item => item.saved !== choices(item))) event.preventDefault();
}

function recall(item) {
  withStorage(storage => Object.assign(item, JSON.parse(storage.getItem(storageKey(item)))));
}

function remember(item) {
  const kept = Object.fromEntries([...DECIDED, "saved"].map(name => [name, item[name]]));
  withStorage(storage => storage.setItem(storageKey(item), JSON.stringify(kept)));
}

const verdictOf = item => item.corrected ? "corrected" : item.decision ? `${item.decision}ed` : "";

function showVerdict(item, place = item.row.children[1]) {
  place.textContent = place.className = verdictOf(item);
}

function showState() {
  const item = review.cases[current], count = test => review.cases.filter(test).length;
  const tally = ["accepted", "rejected", "corrected", ""].map(word => [count(other => verdictOf(other) === word), word || "to go"]);
  tally.push([count(other => other.saved !== choices(other)), "not saved"]);
  element("tally").textContent = tally.filter(([n]) => n).map(part => part.join(" ")).join(", ");
  showVerdict(item, element("verdict"));
  const levels = [["upper", item.upper_mm], ["lower", item.lower_mm]].filter(([, z]) => z !== null);
  element("levels").textContent = levels.map(([end, z]) => `${end} ${z.toFixed(1)} mm`).join(", ");
  viewer.setLevels([item.upper_mm, item.lower_mm]);
}

function change(values) {
  const item = Object.assign(review.cases[current], values);
  remember(item);
  showVerdict(item);
  showState();
}

// Nothing can be decided about a case before it is on the screen.
function decide(decision) {
  if (onScreen !== current) return;
  change({ decision });
  if (decision) show(current + 1);
}

function setLevel(name) {
  if (onScreen !== current) return;
  const z = Number(viewer.height().toFixed(3)), { upper_mm, lower_mm } = { ...review.cases[current], [name]: z };
  const crossed = upper_mm !== null && lower_mm !== null && upper_mm < lower_mm;
  say(crossed ? "The upper level must be above the lower one. Press C to clear both." : "");
  if (!crossed) change({ [name]: z });
}

async function caseLoaded(content) { // called by each case's script
  const item = review.cases[current], mine = request;
  if (content.file !== item.file || onScreen === current) return;
  await viewer.decode(content);
  if (mine !== request) return;
  const labels = content.labels.map(value => review.labels[value]);
  element("key").replaceChildren(...labels.map(({ name, colour }) => {
    const entry = span(name);
    entry.style.borderColor = colour;
    return entry;
  }));
  await viewer.show(content, labels.map(label => label.colour));
  if (mine !== request) return;
  onScreen = current;
  element("panes").ariaBusy = "false";
  setTimeout(() => mine === request && viewer.drawSolid(), 50); // the slices first
}

function show(index) {
  if (!(index in review.cases) || index === onScreen) return;
  review.cases[current].row.ariaCurrent = null;
  [current, onScreen, request] = [index, null, request + 1];
  const item = review.cases[index];
  item.row.ariaCurrent = "true";
  item.row.scrollIntoView({ block: "nearest" });
  element("name").textContent = item.case;
  element("about").textContent = [item.volume_ml && `${item.volume_ml.toPrecision(3)} mL`, item.flags].filter(Boolean).join("; ");
  element("panes").ariaBusy = "true";
  viewer.clear();
  showState();
  const script = Object.assign(document.createElement("script"), { src: item.file });
  script.onload = () => script.remove();
  script.onerror = () => say(`${item.file} is missing. Keep the folder viewer beside this page.`);
  document.head.append(script);
}

// A spreadsheet would run text that starts with one of these signs, so it gets an apostrophe.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replace(/^[=+\-@\t\r]/, "'$&");
  return /[",;\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function save() {
  const columns = ["case", ...DECIDED, "mask_key"];
  const lines = [columns, ...review.cases.map(item => columns.map(name => cell(item[name])))];
  const table = new Blob(["\ufeff", lines.map(line => `${line.join(",")}\n`).join("")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(table), download: "decisions.csv" }).click();
  for (const item of review.cases.filter(other => other.saved !== choices(other))) {
    item.saved = choices(item);
    remember(item);
  }
  showState();
}

const toggle = (key, setting) => { document.querySelector(`[data-key=${key}]`).ariaPressed = viewer.toggle(setting); };
const ACTIONS = {
  a: () => decide("accept"), r: () => decide("reject"), x: () => decide(""),
  u: () => setLevel("upper_mm"), l: () => setLevel("lower_mm"), c: () => change({ upper_mm: null, lower_mm: null }),
  o: () => toggle("o", "outline"), z: () => toggle("z", "whole"), s: save,
  1: () => viewer.choose(1), 2: () => viewer.choose(2), 3: () => viewer.choose(3),
  ArrowLeft: () => show(current - 1), ArrowRight: () => show(current + 1),
  ArrowUp: () => viewer.step(1), ArrowDown: () => viewer.step(-1),
  PageUp: () => viewer.step(10), PageDown: () => viewer.step(-10),
};

addEventListener("keydown", event => {
  const isLetter = event.key.length === 1, action = ACTIONS[isLetter ? event.key.toLowerCase() : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!(isLetter && event.repeat)) action(); // A key that is held down must not accept the cohort.
});
for (const button of document.querySelectorAll("[data-key]")) button.onclick = ACTIONS[button.dataset.key];
addEventListener("storage", () => { // another tab of the same review
  for (const item of review.cases) {
    recall(item);
    showVerdict(item);
  }
  showState();
});

review.cases.forEach((item, index) => {
  item.saved = choices(item);
  recall(item);
  item.row = element("list").appendChild(document.createElement("li"));
  item.row.append(span(item.case), span(""), span(item.quality?.toFixed(2) ?? "–"));
  item.row.onclick = () => show(index);
  showVerdict(item);
});
if (window.Plotly) show(Math.max(review.cases.findIndex(item => !verdictOf(item)), 0));
else say("The viewer is missing. Keep the folder viewer beside this page.");
