// Reports the page views that the server cannot see, and swaps in the personal lists.
// It also reports clicks on recommended links, which remain plain URLs. It uses no browser storage.
(() => {
  "use strict";
  if (window.top !== window) return;
  // Each tag includes this script, and htmx and Turbo run it again for each page.
  if (window.recommenderReport) return window.recommenderReport();

  const MAX_LISTS = 100;
  const { endpoint, consent } = document.currentScript.dataset;
  const getPath = () => location.pathname + location.search;
  const getPlaceholders = () => [...document.querySelectorAll("template[data-recommender]")];
  const timing = performance.getEntriesByType("navigation")[0] ?? {};
  let navigationType = timing.type;
  let referrer = document.referrer;
  let currentUrl = location.href;
  let reportsClicks = true;

  function getContent(placeholder) {
    const nodes = [];
    for (let node = placeholder.nextSibling; node; node = node.nextSibling) {
      if (node.hasAttribute?.("data-recommender-end")) return nodes;
      nodes.push(node);
    }
    return null;
  }

  function postJson(data) {
    return fetch(endpoint, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(data),
      keepalive: true,
    });
  }

  // Replaces only the nodes that differ, so that the other links keep their focus and images.
  function patchNodes(oldNodes, newNodes, endNode, parent) {
    newNodes.forEach((node, index) => {
      const old = oldNodes[index];
      if (old?.isEqualNode(node)) return;
      if (old instanceof Element && !old.matches("a") && old.cloneNode().isEqualNode(node.cloneNode())) {
        return patchNodes([...old.childNodes], [...node.childNodes], null, old);
      }
      if (old) old.replaceWith(node);
      else parent.insertBefore(node, endNode);
      if (node instanceof Element) window.htmx?.process(node);
    });
    oldNodes.slice(newNodes.length).forEach((node) => node.remove());
  }

  function replaceList(placeholder, html) {
    const oldNodes = getContent(placeholder);
    if (!oldNodes) return;
    const selector = "a[href]";
    const getLinks = () =>
      getContent(placeholder).flatMap((node) => (node.matches?.(selector) ? node : [...(node.querySelectorAll?.(selector) ?? [])]));
    const focusIndex = getLinks().indexOf(document.activeElement);
    const template = document.createElement("template");
    template.innerHTML = html;
    const endNode = (oldNodes.at(-1) ?? placeholder).nextSibling;
    patchNodes(oldNodes, [...template.content.childNodes], endNode, placeholder.parentNode);
    getLinks()[focusIndex]?.focus({ preventScroll: true });
  }

  async function reportView() {
    if (document.prerendering) {
      return document.addEventListener("prerenderingchange", reportView, { once: true });
    }
    // htmx and Turbo change the page without changing document.referrer, also to pages with no script.
    if (currentUrl !== location.href) [referrer, currentUrl] = [currentUrl, location.href];
    const scripts = [...document.querySelectorAll("script[data-recommender-state]")];
    const states = scripts.map((script) => script.dataset.recommenderState);
    if (!states.length) return;
    if (states.includes("stop")) return (reportsClicks = false);
    scripts.forEach((script) => (script.dataset.recommenderState = "done"));
    const [path, type] = [getPath(), navigationType];
    navigationType = "navigate";
    const isSeen = states.includes("seen");
    if (isSeen) reportsClicks = true;
    const isErrorPage = timing.responseStatus >= 400 && timing.name === location.href;
    const isPending = !isSeen && states.some((state) => state !== "done");
    if (isErrorPage || !(isPending || type === "back_forward")) return;
    try {
      if (consent !== undefined) {
        reportsClicks = false;
        const answer = await (await fetch(endpoint, { referrerPolicy: "no-referrer" })).json();
        reportsClicks = answer.consented;
        if (!answer.enabled) return;
      }
      const placeholders = getPlaceholders().slice(0, MAX_LISTS);
      const slots = placeholders.map((placeholder) => placeholder.dataset.recommender);
      const [vary, first] = [states.includes("vary"), states.includes("first")];
      const response = await postJson({ path, slots, vary, first, referrer, type });
      const lists = (await response.json()).slots;
      if (path !== getPath()) return;
      lists.forEach((html, index) => html !== null && replaceList(placeholders[index], html));
    } catch {
      // The default lists remain.
    }
  }

  function reportReturn() {
    navigationType = "back_forward";
    reportView();
  }

  function reportClick(event) {
    const link = reportsClicks && event.button < 2 && event.target.closest?.("a[href]");
    const containsLink = (placeholder) => getContent(placeholder)?.some((node) => node.contains(link));
    if (link && (link.closest("[data-recommended]") || getPlaceholders().some(containsLink))) {
      postJson({ path: getPath(), click: link.pathname + link.search }).catch(() => {});
    }
  }

  window.recommenderReport = reportView;
  document.addEventListener("click", reportClick, true);
  document.addEventListener("auxclick", reportClick, true);
  // Back restores a page without a request.
  addEventListener("pageshow", (event) => event.persisted && reportReturn());
  document.addEventListener("htmx:historyRestore", reportReturn);
  // htmx 4 and Turbo announce a restoration before they swap the page.
  document.addEventListener("htmx:before:history:restore", () => (navigationType = "back_forward"));
  document.addEventListener("turbo:visit", (event) => {
    navigationType = event.detail.action === "restore" ? "back_forward" : "navigate";
  });
  for (const name of ["htmx:afterSettle", "htmx:after:swap", "turbo:load"]) document.addEventListener(name, reportView);
  reportView();
})();
