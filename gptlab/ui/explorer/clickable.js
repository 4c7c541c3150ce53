// The browser's half of `Clickable`. Python writes the HTML, and decides what each button does.

// The notebook takes any key that is not typed into a text box as a command: "d d" deletes the cell.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches?.(".gptlab-explorer :not(input)")) target.dataset.lmSuppressShortcuts = "true";
});

function render({ model, el }) {
  const key = (element) => element?.dataset?.action ?? element?.querySelector("summary")?.textContent;

  // A redraw keeps what is unfolded, and where the keyboard's focus is.
  function draw() {
    const open = [...el.querySelectorAll("details[open]")].map(key);
    const focused = el.contains(document.activeElement) && key(document.activeElement);
    el.innerHTML = model.get("value");
    for (const details of el.querySelectorAll("details")) details.open ||= open.includes(key(details));
    const buttons = [...el.querySelectorAll("[data-action]")];
    if (focused) (buttons.find((button) => key(button) === focused) ?? el).focus({ preventScroll: true });
  }

  el.tabIndex = -1;
  el.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    // The second half of a double click may land on a button that has just moved there.
    if (button && event.detail < 2) model.send(button.dataset.action);
  });
  model.on("change:value", draw);
  draw();
  return () => model.off("change:value", draw);
}

export default { render };
