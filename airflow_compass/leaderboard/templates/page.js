// The window of Airflow's UI, if this page is in its frame.
function findAirflowWindow() {
  try {
    return window.parent !== window && window.parent.document ? window.parent : null;
  } catch {
    // The page is framed by another origin.
    return null;
  }
}

function followColourScheme(airflowWindow) {
  const airflowRoot = airflowWindow.document.documentElement;
  const update = () => {
    document.documentElement.style.colorScheme = airflowRoot.classList.contains("dark") ? "dark" : "light";
  };
  update();
  new MutationObserver(update).observe(airflowRoot, { attributeFilter: ["class"] });
}

// Following the link inside the frame would open a second Airflow there, so Airflow's own router opens it.
function openInAirflow(airflowWindow, link) {
  airflowWindow.history.pushState(null, "", link.pathname);
  airflowWindow.dispatchEvent(new airflowWindow.PopStateEvent("popstate"));
}

// Sorts an exported table: by name in the first column, and best first in the others. Rows without a value come last.
function sortRows(heading) {
  const body = heading.closest("table").tBodies[0];
  const column = heading.cellIndex;
  const reverse = heading.getAttribute("aria-sort") === "descending";
  const value = (row) => row.cells[column].dataset.order;
  const compare = (a, b) => (column === 0 ? value(a).localeCompare(value(b)) : value(b) - value(a));
  const rows = [...body.rows].filter(value).sort((a, b) => (reverse ? compare(b, a) : compare(a, b)));
  body.prepend(...rows);
  for (const cell of heading.parentElement.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", reverse ? "ascending" : "descending");
}

const airflowWindow = findAirflowWindow();
if (airflowWindow) {
  followColourScheme(airflowWindow);
  document.documentElement.classList.add("framed");
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-airflow]");
  if (link && airflowWindow && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    openInAirflow(airflowWindow, link);
  }
  const sortButton = event.target.closest("button.sort");
  if (sortButton) sortRows(sortButton.closest("th"));
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submits]")) event.target.form.requestSubmit();
});

// A question stands at the end of its prompt, after the examples, so that end is shown.
addEventListener("DOMContentLoaded", () => {
  for (const prompt of document.querySelectorAll("pre.prompt")) prompt.scrollTop = prompt.scrollHeight;
});
