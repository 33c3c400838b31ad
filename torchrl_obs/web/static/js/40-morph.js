// Make a part of the page equal to its new version, touching only what differs. So the selection,
// the focus, typed text, open details and drawn figures stay.

const keyOf = (node) =>
  (node.nodeType === Node.ELEMENT_NODE && (node.getAttribute("id") || node.dataset.figure)) || "";

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if ("figure" in old.dataset) {
    const [data, freshData] = [old, fresh].map((slot) => slot.querySelector(":scope > script"));
    if (data && freshData) morph(data, freshData);
  } else if (!("keep" in old.dataset)) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const unused = Map.groupBy(old.childNodes, (node) => `${node.nodeName} ${keyOf(node)}`);
  const children = [...fresh.childNodes].map((node) => {
    const match = unused.get(`${node.nodeName} ${keyOf(node)}`)?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}
