// The browser's half of `TypingBox`. Python decides the words, and what they replace.

function render({ model, el }) {
  el.innerHTML = `
    <div class="gptlab-typing" style="max-width:32em">
      <div class="widget-text" style="width:auto;display:flex;margin:2px">
        <input type="text" placeholder="Type a message" aria-label="Message" autocomplete="off">
      </div>
      <div style="display:flex">
        ${'<button class="jupyter-button jupyter-widgets" style="flex:1"></button>'.repeat(3)}
      </div>
    </div>`;
  const box = el.querySelector("input");
  const buttons = [...el.querySelectorAll("button")];
  const before = () => box.value.slice(0, box.selectionStart);
  box.value = model.get("before");

  // One question is out at a time, so fast typing builds no queue. Only a current answer is shown.
  function update() {
    const answer = model.get("answer");
    const words = answer.before === before() ? answer.words : [];
    buttons.forEach((button, place) => {
      button.textContent = words[place] ?? "";
    });
    if (answer.before === model.get("before") && answer.before !== before()) {
      model.set("before", before());
      model.save_changes();
    }
  }

  function take(word) {
    const { kept } = model.get("answer");
    let after = box.value.slice(box.selectionEnd);
    if (kept.length < before().length) after = after.replace(/^[\p{L}\p{M}\p{N}'’]*/u, ""); // the rest of the word
    const taken = /^[,.;:!?)]/.test(after) ? kept + word : `${kept}${word} `;
    box.value = taken + after.replace(/^ /, "");
    box.setSelectionRange(taken.length, taken.length);
    box.focus();
    update();
  }

  for (const event of ["input", "keyup", "click", "selectionchange"]) box.addEventListener(event, update);
  for (const button of buttons) {
    button.addEventListener("mousedown", (event) => event.preventDefault()); // the box keeps the focus
    button.addEventListener("click", () => button.textContent && take(button.textContent));
  }
  model.on("change:answer", update);
  update();
  return () => model.off("change:answer", update);
}

export default { render };
