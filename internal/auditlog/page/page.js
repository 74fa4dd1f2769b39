"use strict";
const firstRows = 20;
const filter = document.getElementById("filter");
const collator = new Intl.Collator("en", { numeric: true });

function enliven(section) {
  const body = section.querySelector("tbody");
  const heads = [...section.querySelectorAll("th")];
  const rows = [...body.rows].map((element) => ({
    element,
    text: [...element.cells].filter((cell) => !cell.dataset.key).map((cell) => cell.textContent).join(" ").toLowerCase(),
  }));
  const more = Object.assign(document.createElement("button"), { className: "more" });
  section.querySelector(".scroll").after(more);
  let limit = firstRows;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => words.every((word) => row.text.includes(word)));
    body.replaceChildren(...found.slice(0, limit).map((row) => row.element));
    section.querySelector("h2 small").textContent = found.length < rows.length ? `${found.length} of ${rows.length}` : rows.length;
    more.hidden = found.length <= limit;
    more.textContent = `Show all ${found.length}`;
  }

  function sort(head, column) {
    const numeric = head.classList.contains("n");
    const descending = head.ariaSort ? head.ariaSort === "ascending" : numeric;
    heads.forEach((other) => other.removeAttribute("aria-sort"));
    head.ariaSort = descending ? "descending" : "ascending";
    rows.sort((a, b) => {
      const [x, y] = (descending ? [b, a] : [a, b]).map((row) => row.element.cells[column]);
      return numeric ? x.dataset.key - y.dataset.key : collator.compare(x.textContent, y.textContent);
    });
    show();
  }

  heads.forEach((head, column) => {
    const label = head.textContent;
    rows.forEach((row) => (row.element.cells[column].dataset.label = label));
    const button = document.createElement("button");
    button.append(...head.childNodes);
    head.append(button);
    head.addEventListener("click", () => sort(head, column));
  });
  more.addEventListener("click", () => {
    limit = Infinity;
    show();
  });
  filter.addEventListener("input", show);
  show();
}

const tables = document.querySelectorAll("table");
tables.forEach((table) => enliven(table.closest("section")));
filter.parentElement.hidden = tables.length === 0;
