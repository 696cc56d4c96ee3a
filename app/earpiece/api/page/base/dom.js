// Builds elements, and updates the page in place.

// Names and replies come from clients, so they only ever become text nodes and attribute values.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

// Gives `parent` these children. Nodes that are already there are reused, and so keep their focus,
// selection and playback. `data-key` says which old node stands for which new one.
export function show(parent, ...children) {
  patchChildren(parent, html("div", {}, children));
}

const kindOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, wanted) {
  const unused = Map.groupBy(parent.childNodes, kindOf);
  const nodes = [...wanted.childNodes].map((fresh) => {
    const old = unused.get(kindOf(fresh))?.shift();
    return old ? patch(old, fresh) : fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  // Moving a node drops its focus, so the others are arranged around the one that has it.
  let next = null;
  for (const node of nodes.reverse()) {
    const inPlace = node.parentNode === parent && node.nextSibling === next;
    if (!inPlace && !node.contains(document.activeElement)) parent.insertBefore(node, next);
    next = node;
  }
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old.localName.includes("-")) return old; // a custom element looks after itself
  const { value, checked } = fresh;
  fresh.toggleAttribute("open", old.hasAttribute("open")); // the reader opens and closes <details>
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value: text } of fresh.attributes) {
    if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  patchChildren(old, fresh);
  if (old.matches("select[data-param]") && old.value !== value) old.value = value;
  if (old.type === "checkbox") old.checked = checked;
  return old;
}
