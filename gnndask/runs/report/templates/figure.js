// One chart of `charts.py`, with its legend. Bokeh only draws: pointing and zooming are done here.
// Users' text reaches the page only as textContent, and never reaches Bokeh, which reads TeX in it.

const INK = "#1f2933", SOFT = "#616e7c", RULE = "#e4e7eb";
const SHORTEST_DRAG = 12; // pixels

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** With every whole digit, and no exponent unless it is tiny. */
function formatted(value, maximumSignificantDigits) {
  if (value && Math.abs(value) < 1e-5) return value.toExponential(2);
  const whole = Math.abs(value) >= 10 ** maximumSignificantDigits;
  const digits = whole ? {maximumFractionDigits: 0} : {maximumSignificantDigits};
  // As Python rounds the cards' figures: the exact value, with ties to even.
  return new Intl.NumberFormat("en", {...digits, roundingMode: "halfEven"}).format(value.toPrecision(60));
}

class Figure {
  pointer = null; // the epoch that the reader points at
  zoom = null; // the first and last epoch in view
  drawn = []; // the renderers of each line

  constructor({group, title}) {
    this.card = element("figure", document.getElementById(group), {className: "card"});
    const caption = element("figcaption", this.card);
    this.reset = element("button", caption, {textContent: "Zoom out", onclick: () => this.zoomTo(null)});
    this.where = element("small", element("b", caption, {textContent: title + " "}));
    this.legend = element("div", caption, {className: "legend"});
    this.area = element("div", this.card, {className: "plot", tabIndex: 0, ariaLabel: title, role: "img"});
    this.cursor = element("i", this.area, {hidden: true});
    this.plot = emptyPlot({learning: 250, regions: 220, cost: 150}[group]);
    this.marks = new Bokeh.ColumnDataSource({data: {x: [], colour: [], dash: []}});
    // One glyph for all: Bokeh throws if it lays out a plot just after a Span was added to it.
    this.uprights = this.plot.segment({
      x0: {field: "x"}, x1: {field: "x"}, y0: 0, y1: 1, source: this.marks, level: "annotation",
      line_color: {field: "colour"}, line_dash: {field: "dash"}, line_alpha: 0.6,
    });
  }

  async show() {
    // Inert, since Bokeh would keep a finger from scrolling the page.
    this.view = await Bokeh.Plotting.show(this.plot, element("div", this.area, {inert: true}));
    this.listen();
  }

  update(chart) {
    if (JSON.stringify(chart) === JSON.stringify(this.chart)) return;
    this.chart = chart;
    const marks = [...(chart.best === null ? [] : [[chart.best, "best epoch", INK, "dashed"]]), ...chart.marks];
    this.drawLines(chart.lines);
    this.drawMarks(marks);
    this.writeLegend(chart.lines, marks);
    this.zoomTo(this.zoom);
  }

  drawLines(lines) {
    while (this.drawn.length < lines.length) this.drawn.push(addLine(this.plot));
    this.drawn.forEach(({source, line, dots}, at) => {
      const {x = [], y = [], colour = INK, dashed} = lines[at] ?? {};
      // Dots while there are few, since a line of one point would not show.
      source.data = {x, y, size: x.map(() => (x.length < 20 ? 4 : 0))};
      line.glyph.setv({line_color: colour, line_dash: dashed ? [3, 3] : []});
      dots.glyph.fill_color = colour;
    });
  }

  drawMarks(marks) {
    this.marks.data = {
      x: marks.map(([epoch]) => epoch),
      colour: marks.map(([, , colour]) => colour),
      dash: marks.map(([, , , style]) => style),
    };
  }

  writeLegend(lines, marks) {
    const uprights = [...new Map(marks.map(([, label, ...look]) => [label, look]))];
    const entries = JSON.stringify([lines.map(line => [line.label, line.colour]), uprights]);
    if (entries === this.entries) return;
    this.entries = entries;
    this.legend.replaceChildren();
    this.when = element("em", this.legend);
    const addEntry = (label, className, style) => {
      const entry = element("span", this.legend);
      Object.assign(element("i", entry, {className}).style, style);
      entry.append(label);
      return entry;
    };
    this.readouts = lines.map(({label, colour, dashed}) =>
      element("output", addEntry(label, dashed ? "key dashed" : "key", {color: colour}), {ariaLive: "off"}));
    for (const [label, [color, borderLeftStyle]] of uprights) addEntry(label, "key upright", {color, borderLeftStyle});
  }

  /** The upright axis fits what is in view. */
  zoomTo(zoom) {
    const {x_range, y_range} = this.plot, {lines, top} = this.chart;
    this.zoom = zoom;
    this.reset.hidden = !zoom;
    x_range.setv(zoom ?? padded(lines.flatMap(line => [line.x[0], line.x.at(-1)]), 0.015, 1));
    const inView = x => (_, at) => (x[at + 1] ?? x[at]) > x_range.start && (x[at - 1] ?? x[at]) < x_range.end;
    const values = lines.flatMap(({x, y}) => y.filter(inView(x)));
    if (top !== null && !zoom) y_range.setv({start: 0, end: top});
    else if (values.length) y_range.setv(padded(values, 0.05, 0.5));
    this.uprights.glyph.setv({y0: {value: y_range.start}, y1: {value: y_range.end}});
    this.read(this.pointer);
  }

  /** A mouse or a finger reads where it is, and zooms by dragging sideways. Arrow keys step. */
  listen() {
    const {area} = this, {x_range} = this.plot;
    const epochAt = ({clientX}) => this.view.frame.x_scale.invert(clientX - area.getBoundingClientRect().left);
    let pressed = null;
    area.onpointerdown = event => {
      if (event.button) return;
      pressed = event;
      area.setPointerCapture(event.pointerId);
      this.read(epochAt(event));
    };
    area.onpointermove = event => {
      this.read(epochAt(event));
      if (pressed) this.placeCursor(epochAt(pressed), epochAt(event));
    };
    area.onpointerup = event => {
      const from = pressed;
      pressed = null;
      if (!from || Math.abs(from.clientX - event.clientX) < SHORTEST_DRAG) return;
      const [start, end] = [from, event].map(epochAt).sort((a, b) => a - b);
      this.pointer = null;
      this.zoomTo(end - start < 1 ? this.zoom : {start, end});
    };
    area.onpointercancel = area.onblur = () => this.read((pressed = null));
    area.onpointerleave = ({pointerType}) => pointerType === "touch" || this.read(null);
    area.ondblclick = () => this.zoomTo(null);
    area.onkeydown = ({key}) => {
      const epochs = [...new Set(this.chart.lines.flatMap(line => line.x))].sort((a, b) => a - b);
      const shown = epochs.filter(epoch => x_range.start <= epoch && epoch <= x_range.end);
      const step = {ArrowLeft: -1, ArrowRight: 1}[key];
      if (step) this.read(shown[nearest(shown, this.epoch) + step] ?? this.epoch);
      if (key === "Escape") this.zoomTo(null);
    };
  }

  placeCursor(from, to) {
    const [left, right] = [from, to].map(epoch => this.view.frame.x_scale.compute(epoch)).sort((a, b) => a - b);
    this.cursor.hidden = left < 0 || right > this.area.clientWidth;
    Object.assign(this.cursor.style, {left: `${left}px`, width: `${right - left}px`});
  }

  /** The legend gives each line's value at the pointer, or else its last. */
  read(pointer) {
    this.pointer = pointer;
    const {lines, unit, top} = this.chart, wanted = pointer ?? Math.max(...lines.map(line => line.x.at(-1)));
    const places = lines.map(line => nearest(line.x, wanted));
    const epochs = lines.map((line, at) => line.x[places[at]]), epoch = (this.epoch = epochs[nearest(epochs, wanted)]);
    lines.forEach((line, at) => {
      const elsewhere = pointer !== null && epochs[at] !== epoch ? ` (${epochs[at].toLocaleString("en")})` : "";
      setText(this.readouts[at], `${formatted(line.y[places[at]], top === null ? 4 : 3)} ${unit}`.trim() + elsewhere);
    });
    const at = pointer === null ? "by epoch" : `at epoch ${epoch.toLocaleString("en")}`;
    setText(this.when, pointer === null ? "last epoch:" : "this epoch:");
    setText(this.where, unit ? `${unit}, ${at}` : at);
    if (pointer === null) this.cursor.hidden = true;
    else this.placeCursor(epoch, epoch);
  }

  remove() {
    this.view.remove();
    Bokeh.documents.splice(Bokeh.documents.indexOf(this.plot.document), 1);
    this.card.remove();
  }
}

function nearest(epochs, wanted) {
  return epochs.reduce((best, epoch, at) => (Math.abs(epoch - wanted) < Math.abs(epochs[best] - wanted) ? at : best), 0);
}

function padded(values, share, ifFlat) {
  const low = Math.min(...values), high = Math.max(...values), room = (high - low) * share || ifFlat;
  return {start: low - room, end: high + room};
}

function emptyPlot(height) {
  const plot = Bokeh.Plotting.figure({
    height, sizing_mode: "stretch_width", x_range: [0, 1], y_range: [0, 1],
    tools: [], toolbar_location: null, outline_line_color: null, min_border_right: 12,
  });
  for (const axis of [...plot.xaxes, ...plot.yaxes]) {
    axis.setv({
      axis_line_color: RULE, major_tick_line_color: null, minor_tick_line_color: null,
      major_tick_out: 0, major_label_text_color: SOFT, major_label_text_font: "system-ui",
    });
    axis.ticker.desired_num_ticks = height < 200 ? 4 : 6;
    axis.formatter.doFormat = ticks => ticks.map(tick => formatted(+tick.toFixed(12), 8));
  }
  plot.xaxes[0].ticker.min_interval = 1;
  plot.xgrids[0].visible = false;
  plot.ygrids[0].grid_line_color = RULE;
  return plot;
}

function addLine(plot) {
  const source = new Bokeh.ColumnDataSource({data: {x: [], y: [], size: []}});
  const drawn = {x: {field: "x"}, y: {field: "y"}, source};
  const line = plot.line({...drawn, line_width: 1.6});
  return {source, line, dots: plot.scatter({...drawn, size: {field: "size"}, line_color: null})};
}
