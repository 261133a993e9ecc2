// Where the focus and the view go when the page changes.

function scrollPageTo(top) {
  for (let box = document.querySelector('[data-test="main"]'); box; box = box.parentElement) {
    box.scrollTop = top;
  }
}

function afterEveryChange(look) {
  new MutationObserver(look).observe(document.documentElement, { childList: true, subtree: true });
}

// `react` gets each element that matches, once, when it appears.
function whenShown(selector, react) {
  const known = new WeakSet();
  afterEveryChange(() => {
    const element = document.querySelector(selector);
    if (element && !known.has(element)) {
      known.add(element);
      react(element);
    }
  });
}

let isNewPage = false;
window.addEventListener("hashchange", () => {
  scrollPageTo(0);
  isNewPage = true;
});

// When what had the focus is gone, its successor takes it; or, on a new page, the title.
let focused;
on("focusin", ({ target }) => {
  focused = target;
  isNewPage = false;
});
afterEveryChange(() => {
  if (!focused || focused.isConnected || document.activeElement !== document.body) return;
  const name = focused.dataset.test ?? focused.dataset.action;
  const named = name && `[data-test="${CSS.escape(name)}"], [data-action="${CSS.escape(name)}"]`;
  const successor = isNewPage ? document.querySelector(".s h1") : named && document.querySelector(named);
  if (successor) successor.focus({ preventScroll: true });
});

// A new pair to label starts at its top, and takes the focus so that keys scroll it.
whenShown(".matchup", (matchup) => {
  scrollPageTo(0);
  matchup.focus({ preventScroll: true });
});

whenShown('textarea[data-test="correction"]', (box) => {
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
});

on("focusin", ({ target }) => target.matches('[data-test="new_name"]') && target.select());

// A dialog that closes gives the focus back, and the view with it, so a result waits for that.
whenShown("body:not(:has(.ms-Dialog)) [data-reveal]", (result) =>
  setTimeout(() => result.scrollIntoView({ block: "start", behavior: "smooth" }), 100),
);

// The next page of a list is read from its top.
on("click", ({ target }) => {
  const list = target.matches('[data-action^="page:"]') && target.closest('[data-test]:has(> div > [data-visible])');
  if (list && list.getBoundingClientRect().top < 0) list.scrollIntoView({ block: "start" });
});

// While an answer makes a chat grow, its end is kept in view.
let chatHeight;
afterEveryChange(() => {
  const rounds = document.querySelector(".rounds");
  if (rounds?.matches(".answering") && rounds.offsetHeight !== chatHeight) scrollPageTo(1e6);
  chatHeight = rounds?.offsetHeight;
});
