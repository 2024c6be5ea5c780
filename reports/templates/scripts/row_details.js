// What a row of the breakdown opens to.

function lifetimeOf(row) {
  if (row.start_ps < 0) return null;
  const at = (ps) => formatTime(ps) + (stepAt(ps) ? ` in ${stepName(stepAt(ps))}` : "");
  const [first, last] = row.occurrences > 1 ? ["The first was allocated", "the last was freed"] : ["Allocated", "freed"];
  const end = row.end_ps < 0
    ? `${row.occurrences > 1 ? "one or more were" : "it was"} not seen to be freed`
    : `${last} ${formatTime(row.end_ps - row.start_ps, 3)} later`;
  return `${first} at ${at(row.start_ps)}; ${end}.`;
}

function sizeOf(row) {
  if (row.is_folded) return `${exactBytes(row.total_bytes)} in ${counted(row.occurrences, "allocation")}`;
  const requested = row.requested_bytes != null && row.requested_bytes !== row.allocation_bytes ? `, for a request of ${exactBytes(row.requested_bytes)}` : "";
  return (row.occurrences > 1 ? `${whole(row.occurrences)} × ` : "") + exactBytes(row.allocation_bytes) + requested;
}

const joinedWords = (...words) => words.filter(Boolean).join(" ");

function rowDetails(row) {
  const origin = DATA.origins[row.origin];
  const code = (text) => text && element("code", {}, text);
  const details = row.op_details?.split("; ") ?? [];
  const inputs = details[0]?.startsWith("inputs: ") ? details.shift().slice("inputs: ".length).split(", ") : null;
  const facts = {
    Evidence: prose(row.evidence),
    Origin: [code(row.origin), row.is_folded ? ". " : ` (${row.confidence}). `, ...prose(origin?.meaning ?? "")],
    "What to do": origin && prose(origin.remedy),
    Size: sizeOf(row),
    Recorded: joinedWords(row.region_type, row.data_type, row.shape),
    Recovered: joinedWords(row.inferred_data_type, row.inferred_shape),
    Lifetime: lifetimeOf(row),
    "Graph node": row.graph_op && [code(row.graph_op), row.op_type && ` (${row.op_type})`],
    Inputs: inputs?.map((input) => element("div", {}, input)),
    Attributes: details.join("; "),
    Layer: row.layer,
    Role: row.role,
    Source: code(row.source),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return element("dl", { class: "facts" }, known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}
