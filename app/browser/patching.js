// Wave sets the whole of a markup's HTML at every change. Ours is patched in place, so that what did not change keeps
// its focus, its selection, its scroll position and a click that is under way.
const innerHTML = Object.getOwnPropertyDescriptor(Element.prototype, "innerHTML");
Object.defineProperty(HTMLDivElement.prototype, "innerHTML", {
  ...innerHTML,
  set(html) {
    if (!this.firstElementChild?.matches(".s")) {
      innerHTML.set.call(this, html);
      return;
    }
    const target = document.createElement("template");
    target.innerHTML = html;
    patchChildren(this, target.content);
  },
});

// A button never turns into another one, so a click cannot land on an action that the user did not see.
function nodeKey(node) {
  const key = node.dataset && (node.dataset.key ?? node.dataset.action ?? node.getAttribute("href") ?? node.id);
  return key ? `${node.nodeName} ${key}` : node.nodeName;
}

function patchChildren(current, target) {
  const wanted = [...target.childNodes];
  const wantedKeys = new Set(wanted.map(nodeKey));
  for (const node of [...current.childNodes]) {
    if (!wantedKeys.has(nodeKey(node))) node.remove();
  }
  let next = current.firstChild;
  for (const node of wanted) {
    const match = findMatch(node, next);
    if (!match) {
      current.insertBefore(node, next);
      continue;
    }
    while (next !== match) next = removeAndAdvance(next);
    next = match.nextSibling;
    patchNode(match, node);
  }
  while (next) next = removeAndAdvance(next);
}

// A node without a key can only match the very next sibling.
function findMatch(node, candidate) {
  const hasKey = nodeKey(node) !== node.nodeName;
  while (hasKey && candidate && nodeKey(candidate) !== nodeKey(node)) candidate = candidate.nextSibling;
  return candidate && nodeKey(candidate) === nodeKey(node) ? candidate : null;
}

function removeAndAdvance(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

const KEPT_ATTRIBUTES = new Set(["open", "tabindex"]); // The user sets one, and accessibility.js the other.

function patchNode(current, target) {
  if (current.isEqualNode(target)) return;
  if (current.nodeType !== Node.ELEMENT_NODE) {
    current.nodeValue = target.nodeValue;
    return;
  }
  for (const { name } of [...current.attributes]) {
    if (!KEPT_ATTRIBUTES.has(name) && !target.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  const isNewText = current.matches(".text") && !target.textContent.startsWith(current.textContent.slice(0, 80));
  if (isNewText) current.scrollTop = 0;
  const line = current.matches(".growing") && firstVisibleLine(current);
  const before = line && line.getBoundingClientRect().top;
  patchChildren(current, target);
  if (line && line.isConnected) current.scrollTop += line.getBoundingClientRect().top - before;
}

// A growing box follows its end, where its scrollTop is 0, until the user scrolls away.
function firstVisibleLine(box) {
  const top = box.getBoundingClientRect().top;
  const lines = box.scrollTop < -1 ? [...box.firstElementChild.children] : [];
  return lines.find((line) => line.getBoundingClientRect().bottom > top);
}
