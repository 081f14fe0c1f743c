// The thread that the page holds: its steps, the pieces of each request, and where a phrase is in view.

const data = JSON.parse(document.getElementById("data").textContent);
const steps = data.steps;
const pieces = data.pieces.map(([kind, label, tokens, text]) => ({ kind, label, tokens, text }));

// Each step's `view` becomes the numbers of the pieces in its request. It stays unset if the request is not known.
// A step stores only what differs from the one before it, so they are worked out in order.
function expandViews(ownSteps) {
  let last = new Int32Array(0);
  for (const step of ownSteps) {
    if (step.view) last = step.view = expanded(step.view, last);
    for (const subagent of step.subagents ?? []) expandViews(subagent.steps);
  }
}
expandViews(steps);

function expanded(items, before) {
  const view = new Int32Array(items.reduce((sum, item) => sum + (Array.isArray(item) ? item[1] - item[0] : 1), 0));
  let filled = 0;
  for (const item of items) {
    const run = Array.isArray(item) ? before.subarray(...item) : [item];
    view.set(run, filled);
    filled += run.length;
  }
  return view;
}

// What a reader does not see as part of a phrase. Results in JSON hold the escaped forms.
const COLOUR = String.raw`(?:\x1b|\\u001b)\[[0-9;]*[A-Za-z]`;
const LINE_NUMBER = String.raw`(?:\n|\\n) *\d+(?:\\t|[\t→│|:-])`;
const GAP = String.raw`(?:${LINE_NUMBER}|\s|\\[nrt]|${COLOUR})`;
const WRITTEN_WITHOUT_SPACES = /[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\uff00-\uffef]/u;
const TYPED_ALIKE = ["'‘’ʼ", '"“”„', "-‐‑–—"];
const LONGEST_PHRASE = 500;

function patternOfCharacter(character) {
  const forms = TYPED_ALIKE.find((alike) => alike.includes(character)) ?? [character, character.normalize("NFD")];
  const escaped = [...new Set(forms)].map((form) => form.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  return escaped.length > 1 ? `(?:${escaped.join("|")})` : escaped[0];
}

// A phrase matches in any case, and across line breaks, line numbers and colour codes.
function patternFor(phrase) {
  const plain = phrase.replace(new RegExp(COLOUR, "g"), "").normalize("NFC").trim().slice(0, LONGEST_PHRASE);
  let source = "";
  let previous = "";
  for (const [, space, character] of plain.matchAll(/(\s*)(\S)/gu)) {
    if (previous && WRITTEN_WITHOUT_SPACES.test(previous + character)) source += `${GAP}*`;
    else if (previous) source += space ? `${GAP}+` : `(?:${COLOUR})*`;
    source += patternOfCharacter(character);
    previous = character;
  }
  return source ? new RegExp(source, "gi") : null;
}

// Which pieces hold the phrase, and the runs of steps whose requests do.
function searchFor(phrase) {
  const pattern = patternFor(phrase);
  if (!pattern) return null;
  const holds = pieces.map((piece) => piece.text.search(pattern) >= 0);
  const spans = [];
  let open = null;
  steps.forEach(({ view }, index) => {
    if (!view) return;
    if (view.some((number) => holds[number])) {
      if (!open) spans.push((open = { first: index }));
      open.last = index;
    } else if (open) {
      open.leftAt = index;
      open = null;
    }
  });
  return { pattern, holds, spans };
}
