// Only one page is in the document at a time, so thousands of images stay quick.
const pages = [...document.querySelectorAll("template")];
const main = document.querySelector("main");
const control = (id) => document.getElementById(id);
const checkboxes = () => [...main.querySelectorAll("input")];

const remembered = recall();
const ticked = new Set(remembered.ticked ?? start.ticked);
let page = 0;
let lastClicked = null;

// Where a browser allows no storage, ticks last until the page is closed.
function recall() {
  try {
    return JSON.parse(localStorage.getItem(start.key)) ?? {};
  } catch {
    return {};
  }
}

function remember() {
  control("count").value = `${ticked.size} ticked`;
  try {
    localStorage.setItem(start.key, JSON.stringify({ ticked: [...ticked], page }));
  } catch {
    control("count").value += " (save before closing)";
  }
}

function show(number) {
  if (!pages[number]) return;
  page = number;
  lastClicked = null;
  main.replaceChildren(pages[page].content.cloneNode(true));
  for (const box of checkboxes()) box.checked = ticked.has(box.value);
  control("page").selectedIndex = page;
  control("previous").disabled = page === 0;
  control("next").disabled = page === pages.length - 1;
  scrollTo(0, 0);
  remember();
}

main.addEventListener("click", (event) => {
  const card = event.target.closest(".card");
  if (!card) return;
  const boxes = checkboxes();
  const clicked = card.querySelector("input");
  if (event.target !== clicked) {
    // Browsers differ in whether a shift-click on a label reaches its checkbox.
    event.preventDefault();
    clicked.checked = !clicked.checked;
  }
  const index = boxes.indexOf(clicked);
  const from = event.shiftKey ? (lastClicked ?? index) : index;
  for (const box of boxes.slice(Math.min(from, index), Math.max(from, index) + 1)) {
    box.checked = clicked.checked;
    if (box.checked) ticked.add(box.value);
    else ticked.delete(box.value);
  }
  lastClicked = index;
  remember();
});

control("save").onclick = () => {
  const lines = ["# Images to leave out. Give this file to --exclude.", ...start.others, ...[...ticked].sort()];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([lines.join("\n") + "\n"], { type: "text/plain" }));
  link.download = "exclude.txt";
  link.click();
};
control("previous").onclick = () => show(page - 1);
control("next").onclick = () => show(page + 1);
control("page").onchange = (event) => show(event.target.selectedIndex);
control("size").oninput = (event) => main.style.setProperty("--size", `${event.target.value}px`);
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && !event.altKey && !event.target.matches("select, #size")) show(page + step);
});

pages.forEach((_, index) => control("page").add(new Option(`Page ${index + 1} of ${pages.length}`)));
show(remembered.page ?? 0);
