// Wave sets the whole of a markup's HTML at every change. Ours is mended in place, so that what did not change keeps
// its focus, its selection, its scroll position and a click that is under way.
const innerHTML = Object.getOwnPropertyDescriptor(Element.prototype, "innerHTML");
Object.defineProperty(HTMLDivElement.prototype, "innerHTML", {
  ...innerHTML,
  set(html) {
    if (!this.firstElementChild?.matches(".s")) {
      innerHTML.set.call(this, html);
      return;
    }
    const fresh = document.createElement("template");
    fresh.innerHTML = html;
    mendChildren(this, fresh.content);
  },
});

// A button never turns into another one, so a click cannot land on an action that the user did not see.
function identity(node) {
  const key = node.dataset && (node.dataset.key ?? node.dataset.action ?? node.getAttribute("href") ?? node.id);
  return key ? `${node.nodeName} ${key}` : node.nodeName;
}

function mendChildren(shown, fresh) {
  const wanted = [...fresh.childNodes];
  const identities = new Set(wanted.map(identity));
  for (const node of [...shown.childNodes]) {
    if (!identities.has(identity(node))) node.remove();
  }
  let next = shown.firstChild;
  for (const node of wanted) {
    const match = findMatch(node, next);
    if (!match) {
      shown.insertBefore(node, next);
      continue;
    }
    while (next !== match) next = removeAndGoOn(next);
    next = match.nextSibling;
    mend(match, node);
  }
  while (next) next = removeAndGoOn(next);
}

// One without a key can only be the very next.
function findMatch(node, candidate) {
  const hasKey = identity(node) !== node.nodeName;
  while (hasKey && candidate && identity(candidate) !== identity(node)) candidate = candidate.nextSibling;
  return candidate && identity(candidate) === identity(node) ? candidate : null;
}

function removeAndGoOn(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function mend(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name); // The user opens a fold.
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown.matches(".text") && !fresh.textContent.startsWith(shown.textContent.slice(0, 80))) shown.scrollTop = 0;
  const line = shown.matches(".growing") && lineBeingRead(shown);
  const before = line && line.getBoundingClientRect().top;
  mendChildren(shown, fresh);
  if (line && line.isConnected) shown.scrollTop += line.getBoundingClientRect().top - before;
}

// A growing box follows its end, where its scrollTop is 0, until the user scrolls away.
function lineBeingRead(box) {
  const top = box.getBoundingClientRect().top;
  const lines = box.scrollTop < -1 ? [...box.firstElementChild.children] : [];
  return lines.find((line) => line.getBoundingClientRect().bottom > top);
}
