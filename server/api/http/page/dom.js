// Making elements. Names come from clients, so whatever is shown is text and never markup.

export const byId = (id) => document.getElementById(id);

const isGiven = (value) => value !== undefined && value !== null && value !== false;

function build(element, { style = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children.flat().filter(isGiven));
  return element;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A name in a right-to-left script must not reorder what is around it.
export const isolated = (text) => html("bdi", {}, text);

const isAlike = (a, b) => a.nodeName === b.nodeName && a.dataset?.key === b.dataset?.key;

function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue; // the reader opens and closes
    if (name === "style") shown.style.cssText = wanted.style.cssText;
    else if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  fill(shown, [...wanted.childNodes]);
}

// Gives the parent these children. It changes only what differs, so the reader's focus and selection stay.
export function fill(parent, ...children) {
  const wanted = children.flat().filter(isGiven).map((child) => (child instanceof Node ? child : new Text(child)));
  const shown = [...parent.childNodes];
  wanted.forEach((child, i) => {
    if (!shown[i]) parent.append(child);
    else if (isAlike(shown[i], child)) patch(shown[i], child);
    else shown[i].replaceWith(child);
  });
  for (const extra of shown.slice(wanted.length)) extra.remove();
}

export const emptyRow = (columns, text) => html("tr", {}, html("td", { class: "empty", colspan: columns }, text));
