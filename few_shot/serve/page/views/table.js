// A pile as a CSV file, written by the rules of `few-shot predict --csv`.

const COLUMNS = ["path", "label", "probability", "predicted", "corrected", "error"];
const FORMULA = /^([\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])/;

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads. */
function cell(value) {
  if (typeof value === "number") return String(value);
  const text = value ?? "";
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

export function pileAsCsv(entries) {
  const lines = entries.map(({ path, row, correction }) => {
    const isChanged = correction !== undefined && correction !== String(row.label);
    const label = isChanged ? correction : row.label;
    return [path, label, isChanged ? "" : row.probability, row.label, Number(isChanged), row.error].map(cell);
  });
  // Excel needs the byte-order mark to read UTF-8.
  return new Blob(["\ufeff", ...[COLUMNS, ...lines].map((cells) => `${cells.join()}\r\n`)], { type: "text/csv" });
}
