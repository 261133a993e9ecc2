// Listens on the way down, since a dialog lets no event out on the way up.
function on(kind, react) {
  document.addEventListener(kind, react, { capture: true });
}
