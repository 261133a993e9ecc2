// Manages the focus and the scroll position when the page changes.

function scrollPageTo(top) {
  for (let element = document.querySelector('[data-test="main"]'); element; element = element.parentElement) {
    element.scrollTop = top;
  }
}

function onMutation(callback) {
  new MutationObserver(callback).observe(document.documentElement, { childList: true, subtree: true });
}

// Calls `callback` once with each matching element, when it appears.
function onAppear(selector, callback) {
  const seen = new WeakSet();
  onMutation(() => {
    const element = document.querySelector(selector);
    if (element && !seen.has(element)) {
      seen.add(element);
      callback(element);
    }
  });
}

let isNewPage = false;
window.addEventListener("hashchange", () => {
  scrollPageTo(0);
  isNewPage = true;
});

// When the focused element is removed, its replacement takes the focus. On a new page, the title does.
let focused;
on("focusin", ({ target }) => {
  focused = target;
  isNewPage = false;
});
onMutation(() => {
  if (!focused || focused.isConnected || document.activeElement !== document.body) return;
  const name = focused.dataset.test ?? focused.dataset.action;
  const named = name && `[data-test="${CSS.escape(name)}"], [data-action="${CSS.escape(name)}"]`;
  const replacement = isNewPage ? document.querySelector(".s h1") : named && document.querySelector(named);
  if (replacement) replacement.focus({ preventScroll: true });
});

// A new pair to label starts at its top, and takes the focus so that keys scroll it.
onAppear(".matchup", (matchup) => {
  scrollPageTo(0);
  matchup.focus({ preventScroll: true });
});

onAppear('textarea[data-test="correction"]', (element) => {
  element.focus();
  element.setSelectionRange(element.value.length, element.value.length);
});

on("focusin", ({ target }) => target.matches('[data-test="new_name"]') && target.select());

// A dialog that closes restores the focus and the scroll position, so scrolling to a result waits for that.
onAppear("body:not(:has(.ms-Dialog)) [data-reveal]", (result) =>
  setTimeout(() => result.scrollIntoView({ block: "start", behavior: "smooth" }), 100),
);

// A setting's label in a message leads to its input.
onAppear("body:not(:has(.ms-Dialog)) [data-focus]", ({ dataset }) =>
  setTimeout(() => {
    const input = document.querySelector(`[data-test="${CSS.escape(dataset.focus)}"]`);
    input?.scrollIntoView({ block: "center" });
    input?.focus({ preventScroll: true });
  }, 100),
);

// Paging through a list scrolls to its top.
on("click", ({ target }) => {
  const list = target.matches('[data-action^="page:"]') && target.closest('[data-test]:has(> div > [data-visible])');
  if (list && list.getBoundingClientRect().top < 0) list.scrollIntoView({ block: "start" });
});

// While an answer makes a chat grow, its end is kept in view.
let chatHeight;
onMutation(() => {
  const rounds = document.querySelector(".rounds");
  if (rounds?.matches(".answering") && rounds.offsetHeight !== chatHeight) scrollPageTo(1e6);
  chatHeight = rounds?.offsetHeight;
});
