// Puts the page together.

function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  themeButton.textContent = dark ? "Light" : "Dark";
  root.dispatchEvent(new Event("theme"));
}

async function copySummary() {
  try {
    // A notebook's frame has no origin, and no right to the clipboard.
    if (origin === "null" && parent !== window) throw new Error("framed");
    await navigator.clipboard.writeText(markdown());
    copyButton.textContent = "Copied";
    setTimeout(() => { copyButton.textContent = "Copy as Markdown"; }, 1500);
  } catch {
    const box = document.querySelector("textarea") ??
      html("textarea", { readonly: "", "aria-label": "The summary as Markdown" }, markdown());
    main.prepend(box);
    box.focus();
    box.select();
  }
}

const themeButton = button("", () => setTheme(root.dataset.theme !== "dark"));
const copyButton = button("Copy as Markdown", copySummary);
document.getElementById("tools").append(copyButton, themeButton);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);

addSummary();
addSteps();
addAdvice();
addFlame();
addLayers();
addMemory();
addRoofline();
addTimeline();
addJob();
addOperations();
addLoss();
addNotes();
