// Every string reaches the page as a text node, so that nothing is ever read as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (label, onclick, className = "quiet") =>
  element("button", { type: "button", className, onclick }, label);

export const errorNote = (message) => element("p", { className: "error", role: "alert" }, message);

export const note = (text) => element("p", { className: "muted" }, text);

/** Keeps a list's end in view as it grows, unless the reader has scrolled up. */
export function follow(list) {
  const scroller = list.parentElement;
  let height = 0;
  const observer = new MutationObserver(() => {
    const wasAtEnd = scroller.scrollTop + scroller.clientHeight > height - 80;
    if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
    height = scroller.scrollHeight;
  });
  observer.observe(list, { childList: true, subtree: true });
}
