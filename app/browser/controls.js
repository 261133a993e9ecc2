// Handles buttons and keyboard shortcuts.

// A vote's buttons stay in place, so the second half of a double click or tap would vote on the next pair, unseen.
const DOUBLE_CLICK_MS = 400;
let lastVoteClick = -Infinity;
let isKeyPress = false;

function isRepeatedVoteClick(button, event) {
  if (isKeyPress || !button.matches("[data-keys]")) {
    return false;
  }
  const isRepeat = event.timeStamp - lastVoteClick < DOUBLE_CLICK_MS;
  lastVoteClick = isRepeat ? lastVoteClick : event.timeStamp;
  return isRepeat;
}

// By the second half of a double click, another row's button or a dialog's may lie under the pointer.
on("click", (event) => {
  if (event.detail > 1 && event.target.closest('button:not([data-action^="page:"], [data-keys]), .ms-Overlay')) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
});

// A button in our own markup acts like one of Wave's.
on("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button && !isRepeatedVoteClick(button, event)) {
    window.wave.args[button.dataset.action] = true;
    window.wave.push();
  }
});

// The Clipboard API is missing on a plain http address, where a selection can still be copied.
on("click", ({ target }) => {
  if (target.matches("[data-copy]")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
});

function pressByKey(event, selector) {
  const button = document.querySelector(selector);
  if (button) {
    event.preventDefault();
    isKeyPress = true;
    button.click();
    isKeyPress = false;
  }
}

// Enter in a text box presses the button that is named after it.
on("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.dataset.test) {
    pressByKey(event, `button[data-test="${CSS.escape(event.target.dataset.test)}_go"]`);
  }
});

// A key presses the button that lists it, unless the user is typing or a dialog is open.
on("keydown", (event) => {
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat);
  if (isPlain && !event.target.closest("input, textarea") && !document.querySelector(".ms-Dialog")) {
    pressByKey(event, `[data-keys~="${CSS.escape(event.key)}" i]`);
  }
});

on("keydown", (event) => {
  if (event.key === "Escape" && event.target.dataset.test === "correction") {
    document.querySelector('button[data-test="correction_off"]').click();
  }
});

// On a narrow screen, the navigation is collapsed until the menu button is pressed.
on("click", ({ target }) => {
  const menu = document.querySelector("[data-menu]");
  const isOpen = document.body.classList.toggle("menu-open", target === menu && !document.body.matches(".menu-open"));
  menu?.setAttribute("aria-expanded", isOpen);
});

// Answers are shown as rendered Markdown or as their source. The choice is stored in this browser.
document.documentElement.classList.toggle("as-written", localStorage.getItem("answers") === "as-written");
on("click", ({ target }) => {
  if (target.closest("[data-as-written]")) {
    const isAsWritten = document.documentElement.classList.toggle("as-written");
    localStorage.setItem("answers", isAsWritten ? "as-written" : "formatted");
  }
});
