// Adds what a screen reader and a keyboard need, where Wave's components and our markup cannot state it themselves.

function addMissingAttributes() {
  for (const button of document.querySelectorAll(".ms-TextField-reveal:not([aria-label])")) {
    button.setAttribute("aria-label", "Show what is typed");
  }
  // A dropdown with no label is named by its choice.
  for (const dropdown of document.querySelectorAll(".ms-Dropdown:not([aria-labelledby])")) {
    dropdown.setAttribute("aria-labelledby", `${dropdown.id}-option`);
  }
  // Only the browser knows which boxes overflow.
  for (const box of document.querySelectorAll(":is(.s, .s :is(.text, .wide, .runs, .growing)):not([tabindex])")) {
    const style = getComputedStyle(box);
    const overflows = box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight;
    if (overflows && style.overflow.includes("auto")) box.tabIndex = 0;
  }
}

onMutation(addMissingAttributes);
window.addEventListener("resize", addMissingAttributes);
