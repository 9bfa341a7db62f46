// A pile as a CSV file, written by the rules of `few-shot predict --csv`.

const FORMULA = /^([\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])/;

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads. */
function cell(value) {
  if (typeof value === "number") return String(value);
  const text = value ?? "";
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** `corrected` marks a label of the user's that is not the answer which the image had. */
export function pileAsCsv(rows, inspects) {
  const lines = rows.map(({ name, label, by_user, predicted, probability, anomaly }) => {
    const [own, was] = by_user ? [label ?? "unknown", predicted ?? ""] : [label, label];
    return [name, own, probability ?? anomaly, was, Number(Boolean(by_user) && label !== predicted)].map(cell);
  });
  const header = ["path", "label", inspects ? "anomaly" : "probability", "predicted", "corrected"];
  // Excel needs the byte-order mark to read UTF-8.
  return new Blob(["\ufeff", ...[header, ...lines].map((cells) => `${cells.join()}\r\n`)], { type: "text/csv" });
}
