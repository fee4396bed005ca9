
// Draws the page's charts and, on the dashboard, keeps the page up to date.

const RETRY_MILLISECONDS = 2000;
const main = document.querySelector("main");
const figures = new Map(); // by the runs shown and the chart's title
const served = new Map(); // the HTML that each section was made from

async function loadBokeh() {
  const packed = Uint8Array.from(atob(document.getElementById("bokeh").text), c => c.charCodeAt(0));
  const code = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  element("script", document.head, {text: await new Response(code).text()});
  Bokeh.set_log_level("warn");
}

async function draw({subject, charts}) {
  const wanted = new Map(charts.map(chart => [JSON.stringify([subject, chart.title]), chart]));
  for (const [key, figure] of figures) {
    if (wanted.has(key) && figure.card.isConnected) continue;
    figure.remove();
    figures.delete(key);
  }
  [...wanted].forEach(([key, chart], order) => {
    if (!figures.has(key)) figures.set(key, new Figure(chart));
    const figure = figures.get(key);
    figure.card.style.order = order;
    if (!figure.chart || !isHeld(figure.card)) figure.update(chart);
  });
  // Only now, when every card has its final width.
  await Promise.all([...figures.values()].map(figure => figure.view ?? figure.show()));
  main.dataset.drawn = "";
}

/** A card in which the reader has selected text stays as it is, and says so. */
function isHeld(card) {
  const {isCollapsed, anchorNode, focusNode} = getSelection();
  const held = !isCollapsed && card.contains(anchorNode) && card.contains(focusNode);
  if (held) served.delete(card.closest("main > *").id);
  return card.classList.toggle("held", held);
}

/** Changes only what differs, so that what is selected, focused, opened or scrolled stays so. */
function morph(old, wanted) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return;
  }
  if (old.parentElement === main) {
    if (old.matches(".charts") || served.get(old.id) === wanted.outerHTML) return;
    served.set(old.id, wanted.outerHTML);
  }
  if (old.matches(".card") && !old.isEqualNode(wanted) && isHeld(old)) return;
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === wanted.getAttribute(name)) continue;
    if (wanted.hasAttribute(name)) old.setAttribute(name, wanted.getAttribute(name));
    else old.removeAttribute(name);
  }
  morphChildren(old, wanted);
}

function morphChildren(old, wanted) {
  const keyOf = node => node.id || (node.matches?.(".card") ? node.classList[1] : node.nodeName);
  const unused = [...old.childNodes], kept = [];
  for (const child of [...wanted.childNodes]) {
    // Whitespace between cards must not be matched, or it would move them.
    if (child.data?.trim() === "" && old.matches("main, nav, .tiles, .columns")) continue;
    const at = unused.findIndex(each => keyOf(each) === keyOf(child));
    kept.push(at < 0 ? child : unused.splice(at, 1)[0]);
    if (at >= 0) morph(kept.at(-1), child);
    else served.delete(child.id);
  }
  unused.forEach(each => each.remove());
  kept.forEach((child, at) => old.childNodes[at] === child || old.insertBefore(child, old.childNodes[at] ?? null));
}

/** Without a scheduler, nothing shows that a run is still going. */
function doubtRunning() {
  for (const sign of main.querySelectorAll(".badge.running, .badge.waiting, nav .running, nav .waiting")) {
    sign.classList.remove("running", "waiting");
    (sign.matches(".badge") ? sign : sign.nextElementSibling).textContent = "state unknown";
  }
  main.querySelector(".notice.waiting")?.remove();
  main.querySelector(".time-left")?.replaceChildren("when last heard");
  served.clear();
}

/** The scheduler holds each request until it is time for an update, or until a run ends. */
async function nextView() {
  while (document.hidden) await new Promise(resolve => document.addEventListener("visibilitychange", resolve, {once: true}));
  const address = new URL(location);
  for (const name of ["view", "wait"]) address.searchParams.set(name, "");
  return fetch(address, {signal: AbortSignal.timeout(30_000)})
    .then(response => (response.status === 200 ? response.text() : null))
    .catch(() => null);
}

async function follow() {
  for (let next = nextView(); ; ) {
    const text = await next;
    document.getElementById("offline").hidden = text !== null;
    if (text === null) {
      doubtRunning();
      await new Promise(resolve => setTimeout(resolve, RETRY_MILLISECONDS));
    }
    next = nextView(); // before drawing, which would leave a gap for the run to end in
    if (text === null) continue;
    const view = JSON.parse(text);
    document.title = view.title;
    morphChildren(main, Object.assign(document.createElement("template"), {innerHTML: view.html}).content);
    await draw(view);
  }
}

const first = JSON.parse(document.getElementById("view").text);
await loadBokeh();
await draw(first);
if (first.live) await follow();
