// Search, filter, sort and fold the ranking. Without this script the whole table is shown.
"use strict";

const PAGE_ROWS = 200; // laying out thousands of rows at each key press would lag
const VERDICTS = ["stable", "undetermined", "no_directions", "fragile", "not_significant", "violated"];

const section = document.querySelector("#ranking");
const form = section.querySelector("form");
const body = section.querySelector("tbody");
const showAll = section.querySelector(".show-all");
const headers = [...section.querySelectorAll("thead th")];
const collator = new Intl.Collator("en", { numeric: true });

const units = [...body.rows].map(readUnit);
const wholes = groupParts(units);
let limit = PAGE_ROWS;

function readUnit(row) {
  const [link, estimand] = row.cells[1].children;
  const verdict = row.cells[2].firstChild;
  const words = [link, estimand, verdict, row.cells[6]].map((each) => each.textContent);
  return {
    row,
    estimand: estimand.textContent,
    verdict: verdict.classList[1],
    text: words.join(" ").toLowerCase(),
    parts: [],
    open: false,
  };
}

function groupParts(units) {
  const wholes = [];
  for (const unit of units) {
    (unit.row.classList.contains("part") ? wholes.at(-1).parts : wholes).push(unit);
  }
  return wholes;
}

function readNumber(text) {
  if (text === "unreachable") return Infinity;
  return parseFloat(text.replaceAll("−", "-").replace(/[,<>]/g, ""));
}

const SORT_KEYS = {
  number: (cell) => readNumber(cell.textContent),
  text: (cell) => `${cell.children[0].textContent} ${cell.children[1].textContent}`,
  verdict: (cell) => VERDICTS.indexOf(cell.firstChild.classList[1]),
  finding: (cell) => readNumber(cell.querySelector("b")?.textContent ?? ""),
};

function sortBy(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const each of headers) each.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  for (const unit of units) unit.key = SORT_KEYS[header.dataset.sort](unit.row.cells[header.cellIndex]);

  const compare = ({ key: a }, { key: b }) => {
    if (typeof a === "string") return sign * collator.compare(a, b);
    // A row without a value comes last, in either order.
    return Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b));
  };
  wholes.sort(compare);
  for (const whole of wholes) whole.parts.sort(compare);
  draw();
}

function draw() {
  const words = form.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const [verdict, estimand] = [form.verdict.value, form.estimand.value];
  const matches = (unit) =>
    (!verdict || unit.verdict === verdict) &&
    (!estimand || unit.estimand === estimand) &&
    words.every((word) => unit.text.includes(word));

  // A search or a verdict looks inside folded studies too.
  const unfolded = words.length > 0 || verdict !== "";
  const shown = wholes.flatMap((whole) => (unfolded || whole.open ? [whole, ...whole.parts] : [whole])).filter(matches);
  for (const whole of wholes) if (whole.fold) whole.fold.hidden = unfolded;

  const focused = document.activeElement;
  body.replaceChildren(...shown.slice(0, limit).map((unit) => unit.row));
  focused.focus({ preventScroll: true });
  const count = (number) => number.toLocaleString("en");
  form.querySelector("output").value = shown.length
    ? `Showing ${count(Math.min(shown.length, limit))} of ${count(units.length)}`
    : "Nothing matches";
  showAll.hidden = shown.length <= limit;
  showAll.textContent = `Show all ${count(shown.length)} rows`;
}

function setLimit(rows) {
  limit = rows;
  draw();
}

function button(onClick) {
  return Object.assign(document.createElement("button"), { type: "button", onclick: onClick });
}

for (const header of headers.filter((each) => each.dataset.sort)) {
  const sorter = button(() => sortBy(header));
  sorter.append(...header.childNodes);
  header.append(sorter);
}

for (const whole of wholes.filter((each) => each.parts.length)) {
  whole.fold = button(() => {
    whole.fold.ariaExpanded = whole.open = !whole.open;
    draw();
  });
  const textContent = `${whole.parts.length.toLocaleString("en")} part${whole.parts.length > 1 ? "s" : ""}`;
  whole.row.cells[1].append(Object.assign(whole.fold, { className: "fold", ariaExpanded: false, textContent }));
}

for (const tile of document.querySelectorAll("[data-verdict]")) {
  tile.onclick = () => {
    form.reset();
    form.verdict.value = tile.dataset.verdict;
    setLimit(PAGE_ROWS);
  };
}

form.oninput = () => setLimit(PAGE_ROWS);
form.onsubmit = (event) => event.preventDefault();
showAll.onclick = () => setLimit(Infinity);
addEventListener("beforeprint", () => setLimit(Infinity));
addEventListener("pageshow", draw); // going back restores the controls after this script has run
form.hidden = false;
draw();
