// Choosing a step: on the chart, with the keys and buttons, by a search, or by `#step=12` in the address.

const SEARCH_PAUSE_MS = 150;
const plot = byId("plot");
const compacted = steps.flatMap((step, index) => (step.compactions || step.compactionsAfter ? [index] : []));
const opened = new Set();
let chosen = steps.length - 1;
// The sub-agent's request that is open in place of the chosen step's own, as { subagent, request }.
let nested = null;
// Browsers limit how often an address may change, so it waits for the end of a drag or of a held key.
let isMoving = false;
let search = null;
let searchTimer = null;

const percent = (index) => `${(100 * index) / steps.length}%`;
const previousCompaction = () => compacted.findLast((index) => index < chosen);
const nextCompaction = () => compacted.find((index) => index > chosen);
// Parallel branches of an embedded agent each count their steps from 1.
const indexesOf = (number) => steps.flatMap((step, index) => (step.number === number ? [index] : []));

function fill(id, children) {
  byId(id).replaceChildren(element("div", children));
}

function choose(index) {
  if (index === undefined) return;
  chosen = Math.min(Math.max(index, 0), steps.length - 1);
  nested = null;
  byId("problem").textContent = "";
  draw();
  writeAddress();
}

function chooseNested(request) {
  nested = request;
  draw();
  writeAddress();
  byId("request").scrollIntoView({ block: "nearest" });
}

function writeAddress() {
  if (isMoving || location.protocol === "about:") return; // A notebook's frame has no address.
  const address = new URLSearchParams({ step: steps[chosen].number });
  const branch = indexesOf(steps[chosen].number).indexOf(chosen);
  if (branch > 0) address.set("branch", branch + 1);
  for (const [name, index] of Object.entries(nested ?? {})) address.set(name, index + 1);
  history.replaceState(null, "", `#${address}`);
}

function draw() {
  byId("number").value = steps[chosen].number;
  plot.setAttribute("aria-valuenow", steps[chosen].number);
  byId("cursor").style.left = percent(chosen + 0.5);
  byId("previous").disabled = chosen === 0;
  byId("next").disabled = chosen === steps.length - 1;
  byId("previous-compaction").disabled = previousCompaction() === undefined;
  byId("next-compaction").disabled = nextCompaction() === undefined;
  fill("facts", factsOf(chosen, search));
  byId("facts").scrollTop = 0;
  drawRequest();
}

function drawRequest() {
  const subagent = nested && steps[chosen].subagents[nested.subagent];
  const step = subagent ? subagent.steps[nested.request] : steps[chosen];
  byId("request-title").textContent = subagent ? `What ${subagent.name} was sent at its step ${step.number}` : "What was sent";
  byId("request-size").textContent = step.view ? `${counted(step.view.length, "part")}, with their tokens by our count` : "";
  byId("back").hidden = !subagent;
  fill("rows", [subagent && step.note && element("p.warning", step.note), rowsOf(step, search, opened)]);
  const rows = byId("rows");
  const place = rows.querySelector(".found") ?? rows.querySelector(".divider.difference") ?? rows.querySelector(".divider");
  rows.scrollTop = place ? place.offsetTop - rows.clientHeight / 3 : 0;
  showFirstMarks(rows);
}

function runSearch() {
  clearTimeout(searchTimer);
  search = searchFor(byId("search").value);
  byId("found").replaceChildren(...foundOf(search).filter(Boolean));
  byId("bands").replaceChildren(...(search?.spans ?? []).map(({ first, last }) => {
    const band = element("div");
    Object.assign(band.style, { left: percent(first), width: percent(last - first + 1) });
    return band;
  }));
  draw();
}

// Enter goes through the steps at which the phrase came into the view and left it.
function chooseNextFound() {
  runSearch();
  const places = (search?.spans ?? []).flatMap(({ first, leftAt }) => (leftAt === undefined ? [first] : [first, leftAt]));
  choose(places.find((index) => index > chosen) ?? places[0]);
}

function indexAt(event) {
  const { left, width } = plot.getBoundingClientRect();
  return Math.min(Math.max(Math.floor(((event.clientX - left) / width) * steps.length), 0), steps.length - 1);
}

function showHint(index) {
  const hint = byId("hint");
  const { number, tokens, cost } = steps[index];
  hint.textContent = `Step ${figure(number)}: ${counted(tokens[0], "token")}, ${figure(tokens[1])} cached, ${cost}`;
  hint.hidden = false;
  const middle = (plot.clientWidth * (index + 0.5)) / steps.length - hint.offsetWidth / 2;
  hint.style.left = `${Math.max(Math.min(middle, plot.clientWidth - hint.offsetWidth), 0)}px`;
}

function stepForKey({ key, shiftKey, target }) {
  if (key === "ArrowLeft") return shiftKey ? previousCompaction() : chosen - 1;
  if (key === "ArrowRight") return shiftKey ? nextCompaction() : chosen + 1;
  return target === plot ? { Home: 0, End: steps.length - 1 }[key] : undefined;
}

// In the search box, the arrows move the caret only once the reader has put it inside the text.
function isEditing(target) {
  return target instanceof HTMLInputElement && (target.id !== "search" || target.selectionStart < target.value.length);
}

function sayMissing(what) {
  const range = `Its steps are ${figure(steps[0].number)} to ${figure(steps.at(-1).number)}`;
  byId("problem").textContent = `This thread has no ${what}. ${range}, and step ${figure(steps[chosen].number)} is shown.`;
}

function chooseNumber(text) {
  const number = Number(text);
  const [exact] = indexesOf(number);
  choose(exact ?? steps.findLastIndex((step) => step.number <= number));
  if (exact === undefined) sayMissing(`step ${text}`);
}

function chooseFromAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const indexIn = (name) => Number(address.get(name) ?? 1) - 1;
  const index = indexesOf(Number(address.get("step")))[indexIn("branch")];
  const wanted = { subagent: indexIn("subagent"), request: indexIn("request") };
  chosen = index ?? chosen;
  nested = address.has("subagent") && steps[index]?.subagents?.[wanted.subagent]?.steps[wanted.request] ? wanted : null;
  byId("problem").textContent = "";
  if (address.has("step") && index === undefined) sayMissing(`step ${address.get("step")}`);
  else if (address.has("subagent") && !nested) sayMissing("such request of a sub-agent");
  draw();
}

function stopMoving() {
  if (!isMoving) return;
  isMoving = false;
  writeAddress();
}

plot.addEventListener("pointerdown", (event) => {
  plot.setPointerCapture(event.pointerId);
  choose(indexAt(event));
});
plot.addEventListener("pointermove", (event) => {
  const index = indexAt(event);
  showHint(index);
  if (!plot.hasPointerCapture(event.pointerId) || index === chosen) return;
  isMoving = true;
  choose(index);
});
plot.addEventListener("lostpointercapture", stopMoving);
plot.addEventListener("pointerleave", () => (byId("hint").hidden = true));
byId("previous").addEventListener("click", () => choose(chosen - 1));
byId("next").addEventListener("click", () => choose(chosen + 1));
byId("previous-compaction").addEventListener("click", () => choose(previousCompaction()));
byId("next-compaction").addEventListener("click", () => choose(nextCompaction()));
byId("costliest").addEventListener("click", () => choose(data.costliest));
byId("back").addEventListener("click", () => choose(chosen));
byId("number").addEventListener("change", ({ target }) => (target.value ? chooseNumber(target.value) : draw()));
byId("search")?.addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(runSearch, SEARCH_PAUSE_MS);
});
byId("search")?.addEventListener("keydown", ({ key }) => key === "Enter" && chooseNextFound());
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.step) return;
  if (target.dataset.search) {
    byId("search").value = target.dataset.search;
    runSearch();
  }
  choose(Number(target.dataset.step));
  if (target.closest("table")) scrollTo({ top: 0 });
  for (const place of byId("facts").querySelectorAll(".compaction, .lost h3")) place.scrollIntoView({ block: "nearest" });
});
document.addEventListener("keydown", (event) => {
  if (isEditing(event.target) || event.ctrlKey || event.altKey || event.metaKey) return;
  const index = stepForKey(event);
  const startsSearch = event.key === "/" && event.target.id !== "search";
  if (index === undefined && !startsSearch) return;
  event.preventDefault();
  isMoving = event.repeat;
  if (startsSearch) byId("search")?.focus();
  else choose(index);
});
document.addEventListener("keyup", stopMoving);
addEventListener("hashchange", chooseFromAddress);

document.body.classList.add("ready");
chooseFromAddress();
