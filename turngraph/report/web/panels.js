// What is shown about the chosen step: its figures, what changed, its request, and the result of a search.

const PART_NAMES = {
  tools: "tools", system: "system", handoff: "handoff", notes: "notes",
  user: "user", assistant: "assistant", result: "results",
};
const MOST_SPANS = 30;

function factsOf(index, search) {
  const step = steps[index];
  const [prompt, cached, written, output] = step.tokens.map(figure);
  const figures = { prompt, cached, ...(step.tokens[2] ? { written } : {}), output, cost: step.cost };
  const options = data.options[step.options];
  return [
    element("h2", `Step ${figure(step.number)} `, element("small", step.model)),
    element("dl.figures", Object.entries(figures).map(([name, value]) =>
      element("div", element("dt", name), element("dd", value)))),
    step.view && sharesOf(step.view),
    step.note && element("p.warning", step.note),
    (step.compactions ?? []).map((compaction) => compactionOf(compaction, "before")),
    search && phraseLostOf(step, search),
    step.subagents && [element("h3", "Sub-agents that its reply called"), step.subagents.map(subagentOf)],
    missOf(index),
    changesOf(step, search),
    previewsOf(step.compactions, search),
    (step.compactionsAfter ?? []).map((compaction) => compactionOf(compaction, "after")),
    previewsOf(step.compactionsAfter, search),
    listOf("Wrote", step.writtenAfter, search),
    step.notices && [element("h3", "Events"), step.notices.map((notice) => element("p.text", notice))],
    options && [element("h3", "Options"), element("p.text", options)],
  ];
}

function subagentOf({ name, tokens, cost, steps: ownSteps }, subagent) {
  const buttons = ownSteps.map((step, request) => {
    const button = element("button", `Step ${figure(step.number)}`);
    button.setAttribute("aria-pressed", nested?.subagent === subagent && nested.request === request);
    button.addEventListener("click", () => chooseNested({ subagent, request }));
    return button;
  });
  const missing = data.whyMissing || "Its requests are not in this thread's checkpointer.";
  return [
    element("p", `${name}: ${counted(tokens, "token")}, ${cost}`),
    buttons.length ? element("div.buttons", buttons) : element("p.muted", missing),
  ];
}

// The pieces that held the phrase until this step. They stand right under the compaction that took them out.
function phraseLostOf({ removed = [], rewritten = [] }, search) {
  const rows = [
    ...removed.filter((was) => search.holds[was]).map((was) => pieceRow(pieces[was], { search, badges: ["removed"] })),
    ...rewritten
      .filter(([was, now]) => search.holds[was] && !search.holds[now])
      .map(([was, now]) => pieceRow(pieces[now], { search, was: pieces[was] })),
  ];
  return rows.length > 0 && element("div.lost", element("h3", "The phrase was in"), rows);
}

function sharesOf(view) {
  const sums = {};
  for (const number of view) sums[pieces[number].kind] = (sums[pieces[number].kind] ?? 0) + pieces[number].tokens;
  const kinds = Object.keys(PART_NAMES).filter((kind) => sums[kind]);
  const bars = kinds.map((kind) => {
    const bar = element(`div.${kind}`);
    bar.style.flex = `${sums[kind]} 0 2px`;
    return bar;
  });
  const key = kinds.map((kind) => element(`span.${kind}`, element("i"), `${PART_NAMES[kind]} ${figure(sums[kind])}`));
  return [element("div.shares", bars), element("div.key", key)];
}

function missOf(index) {
  const { miss, difference } = steps[index];
  if (!miss && !difference) return null;
  const heading = element("h3", miss ? `Cache miss: ${miss}` : "The start of the request changed");
  if (!difference) {
    const why = miss.startsWith("ephemeral")
      ? "That prompt is never stored, so the place cannot be shown."
      : "The request starts with the whole of the one before it.";
    return [heading, steps[index].view && steps[index - 1]?.view && element("p.muted", why)];
  }
  const { place, shared, before, after } = difference;
  const line = (label, tag, rest) => [element("dt", label), element("dd.text", shared, element(tag, rest || "(ends here)"))];
  return [
    heading,
    element("p", `First difference: ${place}.`),
    (before || after) && element("dl.excerpt", line("was", "del", before), line("now", "ins", after)),
  ];
}

function compactionOf({ why, tokens, stages, note, summary }, when) {
  const facts = [`${figure(tokens[0])} → ${figure(tokens[1])} tokens`];
  if (summary) facts.push(`Summary by ${summary}`);
  return element(
    "div.compaction",
    element("h3", `Compaction ${when} this step`),
    element("p", `${why} ${facts.join(". ")}.`),
    element("p.muted", stages.length > 0 && `Stages: ${stages.join(", ").replaceAll("_", " ")}. `, note),
  );
}

function listOf(title, numbers, search) {
  if (!numbers?.length) return null;
  const heading = element("h3", `${title} ${figure(numbers.length)} `, element("small", counted(tokensIn(numbers), "token")));
  return element("div.list", heading, numbers.map((number) => pieceRow(pieces[number], { search })));
}

function changesOf(step, search) {
  const isOurs = (number) => ["handoff", "notes"].includes(pieces[number].kind);
  const isShorter = ([was, now]) => pieces[now].tokens < pieces[was].tokens && !isOurs(now);
  const pairs = (title, list) => list.length > 0 && element(
    "div.list",
    element("h3", `${title} ${figure(list.length)} `, element("small",
      `${figure(tokensIn(list.map(([was]) => was)))} → ${counted(tokensIn(list.map(([, now]) => now)), "token")}`)),
    list.map(([was, now]) => pieceRow(pieces[now], { search, was: pieces[was] })),
  );
  const rewritten = step.rewritten ?? [];
  const added = (step.addedAt ?? []).map((position) => step.view[position]);
  return [
    listOf("Wrote", added.filter(isOurs), search),
    pairs("Rewrote", rewritten.filter((pair) => !isShorter(pair))),
    pairs("Shortened", rewritten.filter(isShorter)),
    listOf("Removed", step.removed, search),
    listOf("New", added.filter((number) => !isOurs(number)), search),
  ];
}

function previewsOf(compactions, search) {
  const others = (compactions ?? []).flatMap((compaction) => compaction.others);
  const row = ([fate, role, tokens, text]) => {
    const kind = { human: "user", ai: "assistant" }[role];
    return pieceRow({ kind: kind ?? "result", label: kind ? "" : role, tokens, text }, { search, badges: [fate] });
  };
  const heading = element("h3", `Compacted ${figure(others.length)} `, element("small", "shown by their first words"));
  return others.length > 0 && element("div.list", heading, others.map(row));
}

// `opened` holds the numbers of the pieces that the reader has opened, which stay open from step to step.
function rowsOf(step, search, opened) {
  const view = step.view;
  if (!view) return [element("p.muted", step.note || data.whyMissing || "The request of this step was not stored.")];
  const added = new Set(step.addedAt);
  const rewritten = new Set(step.rewrittenAt);
  const rows = [];
  const divide = (position) => {
    if (step.tokens?.[1] && position === step.cached) {
      rows.push(element("div.divider.cache", `↑ The cache ended about here, after ${counted(step.tokens[1], "token")}`));
    }
    if (position === step.difference?.position) {
      rows.push(element("div.divider.difference", "↓ The first difference from the step before"));
    }
  };
  view.forEach((number, position) => {
    divide(position);
    const badges = [step.marks?.includes(position) && "cache mark", rewritten.has(position) && "changed", added.has(position) && "new"];
    const found = search?.holds[number] ? search : null;
    const row = pieceRow(pieces[number], { search: found, badges: badges.filter(Boolean), isOpen: opened.has(number) });
    row.addEventListener("toggle", () => (row.open ? opened.add(number) : opened.delete(number)));
    row.classList.toggle("found", Boolean(found));
    rows.push(row);
  });
  divide(view.length);
  return rows;
}

function foundOf(search) {
  if (!search) return [];
  if (!search.spans.length) {
    const callers = steps.flatMap((step, index) => (isInSubagent(step, search) ? [" ", stepLink(index)] : []));
    if (callers.length) return [element("p", "Only a sub-agent was sent this phrase. Open it from", callers, ".")];
    return [
      element("p", `No request holds this phrase${data.isRedacted ? ", as far as this page shows" : ""}.`),
      data.isRedacted && element("p", "Redaction may hide it. A page made with text=\"exact\" or --text exact has all the text."),
      data.hasSpills && element("p.muted", "The search covers only what was sent, which for a spilled result is its preview."),
    ];
  }
  const lines = search.spans.slice(0, MOST_SPANS).map(({ first, last, leftAt }) => element(
    "p",
    first === last ? ["In view at ", stepLink(first)] : ["In view from ", stepLink(first), " to ", stepLink(last)],
    leftAt === undefined ? ", the last." : [". It left the view at ", stepLink(leftAt), `, when ${whyLeft(leftAt, search)}.`],
  ));
  const more = search.spans.length - MOST_SPANS;
  return [...lines, more > 0 && element("p.muted", `It came back ${counted(more, "more time")}, as the chart shows.`)];
}

function isInSubagent({ subagents = [] }, search) {
  return subagents.some((subagent) => subagent.steps.some(({ view }) => view.some((number) => search.holds[number])));
}

function whyLeft(index, search) {
  const { rewritten = [], removed = [], compactions } = steps[index];
  const pair = rewritten.find(([was]) => search.holds[was]);
  const piece = pieces[pair ? pair[0] : removed.find((number) => search.holds[number])];
  if (!piece) return "the history was rewritten";
  let fate = "removed";
  if (pair) fate = pieces[pair[1]].tokens < piece.tokens ? "shortened" : "rewritten";
  const name = { result: `a result of ${shortLabel(piece)}`, user: "a user's message", assistant: "a reply" }[piece.kind];
  return `${name ?? `the ${pieceName(piece)}`} was ${fate}${compactions ? " by a compaction" : ""}`;
}
