// Draws the charts of `charts.py` and, on the dashboard, keeps the page up to date.
// Users' text reaches the page only as textContent, and never reaches Bokeh, which reads TeX in it.

const RETRY_MILLISECONDS = 2000;
const SOFT = "#616e7c", RULE = "#e4e7eb";
const DASHES = {solid: [], dashed: [4, 4], dotted: [2, 2]};
const main = document.querySelector("main");
const figures = new Map(); // by all that `update` cannot change
const served = new Map(); // the HTML that each section was made from

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function loadBokeh() {
  const packed = Uint8Array.from(atob(document.getElementById("bokeh").text), c => c.charCodeAt(0));
  const code = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  element("script", document.head, {text: await new Response(code).text()});
  Bokeh.set_log_level("warn");
}

class Figure {
  constructor(chart) {
    this.card = element("figure", document.getElementById(chart.group), {className: "card"});
    const caption = element("figcaption", this.card);
    const title = element("b", caption, {textContent: chart.title + " "});
    this.where = element("small", title);
    const legend = element("div", caption, {className: "legend"});
    this.when = element("em", legend);
    this.readouts = chart.lines.map(line => {
      const entry = element("span", legend);
      element("i", entry, {className: line.dashed ? "key dashed" : "key"}).style.color = line.colour;
      entry.append(line.label);
      return element("output", entry, {ariaLive: "off"});
    });
    this.bestKey = addUprightKey(legend, "best epoch", SOFT, "dashed");
    for (const [, label, colour, style] of new Map(chart.marks.map(mark => [mark[1], mark])).values()) {
      addUprightKey(legend, label, colour, style);
    }
    this.plot = emptyPlot(chart.group === "learning" ? 250 : 150);
    this.sources = chart.lines.map(line => addLine(this.plot, line));
    this.best = this.addMark(0, "#1f2933", "dashed");
    for (const [epoch, , colour, style] of chart.marks) this.addMark(epoch, colour, style);
    this.update(chart);
  }

  async show() {
    const area = element("div", this.card, {title: "Drag to zoom; double-click to zoom out"});
    this.view = await Bokeh.Plotting.show(this.plot, area);
    area.onmousemove = ({clientX}) =>
      this.read(this.view.frame.x_scale.invert(clientX - area.getBoundingClientRect().left));
    area.onmouseleave = () => this.read(null);
    area.ondblclick = () => this.fit(true);
  }

  update(chart) {
    this.chart = chart;
    chart.lines.forEach(({x, y}, at) => {
      // Dots while there are few, since a line of one point would not show.
      this.sources[at].data = {x, y, size: x.map(() => (x.length < 20 ? 4 : 0))};
    });
    this.best.setv({visible: chart.best !== null, location: chart.best ?? 0});
    this.bestKey.hidden = chart.best === null;
    this.fit(false);
    this.read(this.pointer ?? null);
  }

  addMark(location, line_color, style) {
    const line_dash = DASHES[style];
    const mark = new Bokeh.Span({location, dimension: "height", line_color, line_dash, line_alpha: 0.6});
    this.plot.add_layout(mark);
    return mark;
  }

  /** A reader's zoom is left alone. */
  fit(always) {
    const {x_range, y_range} = this.plot, {lines, top} = this.chart;
    if (!always && this.fitted && this.fitted !== [x_range.start, x_range.end].join()) return;
    x_range.setv(padded(lines.flatMap(line => [line.x[0], line.x.at(-1)]), 0.015, 1));
    y_range.setv(top === null ? padded(lines.flatMap(line => line.y), 0.05, 0.5) : {start: 0, end: top});
    this.fitted = [x_range.start, x_range.end].join();
  }

  /** The legend gives each line's value at the pointer, or else its last. */
  read(pointer) {
    this.pointer = pointer;
    const {lines, unit} = this.chart, wanted = pointer ?? Math.max(...lines.map(line => line.x.at(-1)));
    const nearest = x => x.reduce((best, epoch, at) => (Math.abs(epoch - wanted) < Math.abs(x[best] - wanted) ? at : best), 0);
    const places = lines.map(line => nearest(line.x));
    const epochs = lines.map((line, at) => line.x[places[at]]), epoch = epochs[nearest(epochs)];
    const digits = {maximumSignificantDigits: this.chart.top === null ? 4 : 3};
    lines.forEach((line, at) => {
      const elsewhere = pointer !== null && epochs[at] !== epoch ? ` (${epochs[at]})` : "";
      this.readouts[at].value = `${line.y[places[at]].toLocaleString("en", digits)} ${unit}`.trim() + elsewhere;
    });
    const at = pointer === null ? "by epoch" : `at epoch ${epoch.toLocaleString("en")}`;
    this.when.textContent = pointer === null ? "last epoch:" : "this epoch:";
    this.where.textContent = unit ? `${unit}, ${at}` : at;
  }

  remove() {
    this.view.remove();
    Bokeh.documents.splice(Bokeh.documents.indexOf(this.plot.document), 1);
    this.card.remove();
  }
}

function addUprightKey(legend, label, color, borderLeftStyle) {
  const entry = element("span", legend);
  Object.assign(element("i", entry, {className: "key upright"}).style, {color, borderLeftStyle});
  entry.append(label);
  return entry;
}

function padded(values, share, ifFlat) {
  const low = Math.min(...values), high = Math.max(...values), room = (high - low) * share || ifFlat;
  return {start: low - room, end: high + room};
}

function emptyPlot(height) {
  const plot = Bokeh.Plotting.figure({
    height, sizing_mode: "stretch_width", x_range: [0, 1], y_range: [0, 1],
    tools: [new Bokeh.BoxZoomTool(), new Bokeh.CrosshairTool({dimensions: "height", line_color: SOFT, line_alpha: 0.5})],
    toolbar_location: null, outline_line_color: null, min_border_right: 12,
  });
  for (const axis of [...plot.xaxes, ...plot.yaxes]) {
    axis.setv({
      axis_line_color: RULE, major_tick_line_color: null, minor_tick_line_color: null,
      major_tick_out: 0, major_label_text_color: SOFT, major_label_text_font: "system-ui",
    });
    axis.ticker.desired_num_ticks = height < 200 ? 4 : 6;
  }
  plot.xaxes[0].ticker.min_interval = 1;
  plot.xaxes[0].formatter.use_scientific = false;
  plot.xgrids[0].visible = false;
  plot.ygrids[0].grid_line_color = RULE;
  return plot;
}

function addLine(plot, {colour, dashed}) {
  const source = new Bokeh.ColumnDataSource({data: {x: [], y: [], size: []}});
  const drawn = {x: {field: "x"}, y: {field: "y"}, source};
  plot.line({...drawn, line_color: colour, line_width: 1.6, line_dash: dashed ? [3, 3] : []});
  plot.scatter({...drawn, size: {field: "size"}, fill_color: colour, line_color: null});
  return source;
}

async function draw(charts) {
  const keyOf = ({title, marks, lines}) => JSON.stringify([title, marks, lines.map(line => [line.label, line.colour])]);
  const wanted = new Map(charts.map(chart => [keyOf(chart), chart]));
  if ([...wanted.keys()].join() !== [...figures.keys()].join()) forgetFigures();
  for (const [key, chart] of wanted) {
    if (figures.has(key)) figures.get(key).update(chart);
    else figures.set(key, new Figure(chart));
  }
  // Only now, when every card has its final width.
  await Promise.all([...figures.values()].map(figure => figure.view ?? figure.show()));
  main.dataset.drawn = "";
}

function forgetFigures() {
  figures.forEach(figure => figure.remove());
  figures.clear();
}

/** Sections that changed are replaced, and keep what the reader opened and scrolled to. */
function replaceSections(html) {
  const sections = [...Object.assign(document.createElement("template"), {innerHTML: html}).content.children];
  if (sections.map(each => each.id).join() !== [...main.children].map(each => each.id).join()) {
    forgetFigures();
    main.replaceChildren(...sections.map(each => each.cloneNode()));
    served.clear();
  }
  for (const section of sections) {
    const old = document.getElementById(section.id), source = section.outerHTML;
    if (served.get(section.id) === source || section.matches(".charts")) continue;
    served.set(section.id, source);
    const parts = holder => [...holder.querySelectorAll("details, .scroll")];
    const before = parts(old).map(({open, scrollTop, scrollLeft}) => ({open, scrollTop, scrollLeft}));
    old.replaceWith(section);
    if (parts(section).length === before.length) parts(section).forEach((part, at) => Object.assign(part, before[at]));
  }
}

/** Without a scheduler, nothing shows that a run is still going. */
function doubtRunning() {
  for (const sign of main.querySelectorAll(".running")) {
    sign.classList.remove("running");
    if (sign.matches(".badge")) sign.textContent = "state unknown";
    else sign.parentElement.title = "state unknown";
  }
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
  for (let last, next = nextView(); ; ) {
    const text = await next;
    document.getElementById("offline").hidden = text !== null;
    if (text === null) {
      doubtRunning();
      await new Promise(resolve => setTimeout(resolve, RETRY_MILLISECONDS));
    }
    next = nextView(); // before drawing, which would leave a gap for the run to end in
    const changed = text !== last;
    last = text;
    if (text === null || !changed) continue;
    const view = JSON.parse(text);
    document.title = view.title;
    replaceSections(view.html);
    await draw(view.charts);
  }
}

main.addEventListener("mouseover", ({target}) => {
  if (!target.matches(".matrix td[style]")) return;
  const row = target.parentElement, predicted = row.parentElement.lastElementChild.cells[target.cellIndex];
  target.title = `${target.textContent.trim()} of ${row.cells[0].title} predicted as ${predicted.title}`;
});

const first = JSON.parse(document.getElementById("view").text);
await loadBokeh();
await draw(first.charts);
if (first.live) await follow();
