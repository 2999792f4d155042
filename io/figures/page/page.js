// Draws the figures that page_data.cpp describes. Ranges, ticks and colours are decided there.
(() => {
  "use strict";

  const { colours, fontScale, figures, moments } = JSON.parse(document.getElementById("data").textContent);
  const root = document.documentElement;
  const theme = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

  // plotly.js reads some HTML tags in any text.
  const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
  const digits = (value) => String(Number(Number(value).toPrecision(7)));
  const drawable = (values) => values.map((value) => (Number.isFinite(value) ? value : null));
  const rowsOf = (field, values) => field.y.map((_, i) => values.slice(i * field.x.length, (i + 1) * field.x.length));
  // Until the log switch is touched, each axis has the scale that suits it.
  const scaleOf = (axis, state) => axis.scales.find((scale) => scale.log === state.log) ?? axis.scales[0];

  const font = (size) => ({ size: size * fontScale });

  // plotly.js has no symmetric-log axis, so it gets these numbers on a linear one. See Scale::to_units.
  function spaced(scale, value) {
    if (!scale.linearWithin || value === null) return value;
    const ratio = value / scale.linearWithin;
    return Math.abs(ratio) <= 1 ? ratio / 2 : Math.sign(ratio) * (0.5 + Math.log10(Math.abs(ratio)));
  }

  // The part of a series that has happened by this step, and a dot where it then is.
  function soFar(series, step) {
    if (step === null || !series.time.length) return [series];
    const count = series.time.filter((time) => time <= step).length;
    const part = (from) => ({
      ...series,
      x: series.x.slice(from, count),
      y: series.y.slice(from, count),
      paths: series.paths?.map((path) => path.slice(from, count)),
    });
    return [part(0), { ...part(Math.max(count - 1, 0)), mark: "points" }];
  }

  // A value's place on a colour scale, from 0 to 1.
  function place(scale, value) {
    if (Number.isNaN(Number(value))) return null;
    const unit = scale.log ? (v) => Math.log(Math.max(v, scale.low)) : Number;
    return Math.min(1, Math.max(0, (unit(value) - unit(scale.low)) / (unit(scale.high) - unit(scale.low))));
  }

  const placedTicks = (scale) => ({
    tickvals: scale.ticks.map((tick) => place(scale, tick)),
    ticktext: scale.labels,
  });

  function fieldHover({ field, x, y, z }) {
    const text = field.values.map((value, i) => {
      const lines = [
        [z.label, value],
        [x.label, field.x[i % field.x.length]],
        [y.label, field.y[Math.floor(i / field.x.length)]],
      ];
      if (field.overlay.length) lines.splice(1, 0, [field.overlayName, field.overlay[i]]);
      return lines.map(([label, number]) => `${plain(label)}: ${digits(number)}`).join("<br>");
    });
    return { text: rowsOf(field, text), hoverinfo: "text" };
  }

  const smoothColours = colours.map((colour, i) => [i / (colours.length - 1), colour]);
  const bandedColours = colours.flatMap((colour, i) => [i, i + 1].map((edge) => [edge / colours.length, colour]));

  function colourBar(panel, scale) {
    return {
      cmin: 0,
      cmax: 1,
      colorscale: panel.view === "flat" ? bandedColours : smoothColours,
      colorbar: {
        ...placedTicks(scale),
        title: { text: plain(panel.z.label), side: "right" },
        thickness: 10,
        outlinewidth: 0,
        xpad: 4,
        ypad: 0,
        len: panel.view === "flat" ? 1 : 0.75,
      },
    };
  }

  function contourTraces(panel, scale, state) {
    const { field } = panel;
    const size = 1 / colours.length;
    const levels = { start: size, end: 1 - size / 2, size };
    const contours = (values) => ({
      type: "contour",
      x: field.x,
      y: field.y,
      z: rowsOf(field, values.map((value) => place(scale, value))),
      autocontour: false,
      connectgaps: false,
    });
    const filled = {
      ...contours(field.values),
      ...fieldHover(panel),
      colorscale: smoothColours,
      showscale: false,
      zmin: 0,
      zmax: 1,
      contours: levels,
      line: { color: "rgba(0,0,0,0.35)", width: 0.5, smoothing: 0 },
    };
    // A contour trace's own colour bar drops the ticks near its ends.
    const bar = { x: [null], y: [null], mode: "markers", marker: { color: [0], showscale: true, ...colourBar(panel, scale) } };
    if (!field.overlay.length || state.hidden.has(field.overlayName)) return [filled, bar];
    const overlay = {
      ...contours(field.overlay),
      contours: { ...levels, coloring: "none" },
      line: { color: "white", width: 1.2, dash: "4px,4px", smoothing: 0 },
      hoverinfo: "skip",
    };
    return [filled, bar, overlay];
  }

  function surfaceTrace(panel, scale) {
    const { field } = panel;
    const heights = rowsOf(field, field.values.map((value) => place(scale, value)));
    const grid = (coordinate) => field.y.map((latitude) => field.x.map((longitude) => coordinate(longitude, latitude)));
    const shape =
      panel.view === "sphere"
        ? {
            x: grid((a, b) => Math.cos(b) * Math.cos(a)),
            y: grid((a, b) => Math.cos(b) * Math.sin(a)),
            z: grid((_, b) => Math.sin(b)),
            surfacecolor: heights,
          }
        : { x: field.x, y: field.y, z: heights };
    const quiet = { highlight: false };
    return {
      type: "surface",
      ...shape,
      ...fieldHover(panel),
      ...colourBar(panel, scale),
      contours: { x: quiet, y: quiet, z: quiet },
      lighting: { ambient: 0.85, diffuse: 0.35, specular: 0.05 },
    };
  }

  const modes = { line: "lines", points: "markers", joinedPoints: "lines+markers" };
  const shapes = ["circle", "square", "triangle-up", "diamond"];
  const fullName = (series) => [series.run, series.name].filter(Boolean).join(": ");

  function strokeOf(series, overField) {
    return {
      mode: modes[series.mark] ?? "lines",
      line: { color: series.colour, width: 2, dash: series.dashes.map((length) => `${2 * length}px`).join() || "solid" },
      marker: {
        color: series.colour,
        symbol: shapes[series.shape],
        size: series.mark === "points" ? 8 : 6,
        line: { color: "white", width: overField ? 1.2 : 0 },
      },
    };
  }

  function seriesHover(panel, series) {
    const text = series.x.map((x, i) => {
      const interval = series.low.length ? ` (${digits(series.low[i])} to ${digits(series.high[i])})` : "";
      const lines =
        series.mark === "bars"
          ? [panel.y.categories[series.y[i]], `${panel.x.label}: ${digits(x)}${interval}`]
          : [fullName(series), `${panel.y.label}: ${digits(series.y[i])}${interval}`, `${panel.x.label}: ${digits(x)}`];
      return lines.filter(Boolean).map(plain).join("<br>");
    });
    return { hovertext: text, hoverinfo: "text" };
  }

  function errorBars(series, centres, color) {
    if (!series.low.length) return { visible: false };
    const distances = (ends) => drawable(ends.map((end, i) => Math.abs(end - centres[i])));
    return { array: distances(series.high), arrayminus: distances(series.low), color, thickness: 1, width: 0 };
  }

  function flatTraces(panel, series, state) {
    const [across, up] = [scaleOf(panel.x, state), scaleOf(panel.y, state)];
    const [x, y] = [drawable(series.x).map((value) => spaced(across, value)), drawable(series.y)];
    const [left, right] = [spaced(across, across.low), spaced(across, across.high)];
    const stroke = strokeOf(series, Boolean(panel.field));
    const shade = (xs, low, high) => {
      // Each stretch between gaps is an outline of its own.
      const stretches = [[]];
      xs.forEach((at, i) => ([at, low[i], high[i]].every(Number.isFinite) ? stretches.at(-1).push(i) : stretches.push([])));
      const outline = (lower, upper) => stretches.flatMap((kept) => [...kept.map(lower), ...kept.map(upper).reverse(), null]);
      return {
        x: outline((i) => xs[i], (i) => xs[i]),
        y: outline((i) => Math.max(low[i], up.low), (i) => Math.max(high[i], up.low)),
        mode: "none",
        fill: "toself",
        fillcolor: `${series.colour}38`,
        hoverinfo: "skip",
      };
    };
    const rules = (xs, ys) => ({ ...stroke, line: { ...stroke.line, width: 1.2 }, x: xs, y: ys, hoverinfo: "skip" });
    switch (series.mark) {
      case "band":
        return [shade(x, series.low, series.high)];
      case "verticalBand":
        return [shade(x, [up.low, up.low], [up.high, up.high])];
      case "horizontalRules":
        return [rules(y.flatMap(() => [left, right, null]), y.flatMap((at) => [at, at, null]))];
      case "verticalRules":
        return [rules(x.flatMap((at) => [at, at, null]), x.flatMap(() => [up.low, up.high, null]))];
      case "bars": {
        // The outline keeps a tiny bar visible.
        const marker = { color: series.colour, line: { color: series.colour, width: 2 } };
        const bars = { type: "bar", orientation: "h", width: 0.7, marker };
        return [{ ...bars, x, y, ...seriesHover(panel, series), error_x: errorBars(series, x, theme("ink")) }];
      }
      default: {
        const trace = { x, y, ...stroke, ...seriesHover(panel, series), error_y: errorBars(series, y, series.colour) };
        const casing = { x, y, mode: "lines", line: { color: "white", width: 4 }, hoverinfo: "skip" };
        return panel.field && series.mark !== "points" ? [casing, trace] : [trace];
      }
    }
  }

  function spatialTrace(series, scaleNumber) {
    const path = series.paths[scaleNumber];
    const [x, y, z] = [0, 1, 2].map((axis) => drawable(path.map((point) => point[axis])));
    const { mode, line, marker } = strokeOf(series, true);
    const hover = { hovertext: plain(fullName(series)), hoverinfo: "text" };
    const stroke = { line: { color: line.color, width: 6 }, marker: { ...marker, size: 4 } };
    return { type: "scatter3d", x, y, z, mode, ...stroke, ...hover };
  }

  function flatAxis(axis, state, gridded, room) {
    const scale = scaleOf(axis, state);
    const named = axis.categories.length > 0;
    // plotly.js's own ticks follow a zoom, so they serve wherever they are good enough.
    const ticks = { tickvals: scale.ticks.map((tick) => spaced(scale, tick)), ticktext: scale.labels.map(plain) };
    return {
      ...(named || scale.log || scale.linearWithin || axis.whole ? ticks : {}),
      title: { text: plain(axis.label), standoff: 8, font: { size: Math.max(8, Math.min(13 * fontScale, room / (0.58 * axis.label.length))) } },
      type: scale.log ? "log" : "linear",
      range: [scale.low, scale.high].map((end) => (scale.log ? Math.log10(end) : spaced(scale, end))),
      automargin: true,
      exponentformat: "e",
      tickfont: font(named ? 11 : 12),
      ticks: "outside",
      ticklen: 4,
      tickcolor: theme("rule"),
      showgrid: gridded && !named,
      gridcolor: theme("rule"),
      showline: true,
      linecolor: theme("soft"),
      zeroline: false,
      // On a touch screen, dragging has to scroll the page.
      fixedrange: named || matchMedia("(pointer: coarse)").matches,
    };
  }

  function scene(panel, scale, width) {
    const point = ([x, y, z], factor) => ({ x: x * factor, y: y * factor, z: z * factor });
    const narrow = width < 420;
    const distance = narrow ? 1.3 : 1.04;
    if (panel.view === "sphere") {
      const hidden = { visible: false, range: [-1.05, 1.05], showspikes: false };
      const camera = { eye: point(panel.eye, narrow ? 1.7 : 1.45) };
      return { xaxis: hidden, yaxis: hidden, zaxis: hidden, aspectmode: "cube", camera };
    }
    const axis = (label, more) => ({
      title: { text: plain(label), font: font(narrow ? 10 : 12) },
      tickfont: font(narrow ? 9 : 11),
      gridcolor: theme("rule"),
      zeroline: false,
      showspikes: false,
      exponentformat: "e",
      nticks: 6,
      ...more,
    });
    return {
      xaxis: axis(panel.x.label, { range: [panel.x.scales[0].low, panel.x.scales[0].high] }),
      yaxis: axis(panel.y.label, { range: [panel.y.scales[0].low, panel.y.scales[0].high] }),
      zaxis: axis("", { ...placedTicks(scale), range: [-0.06, 1.03] }),
      aspectratio: { x: 1, y: 1, z: 0.65 },
      camera: { eye: point([-0.95, -1.35, 1.15], distance), center: { x: 0, y: 0, z: -0.17 } },
    };
  }

  function heightOf(panel, width) {
    const rows = panel.y.categories.length && panel.y.scales[0].ticks.length;
    if (rows) return 56 + Math.max(14 * rows, Math.min(30 * rows, 280));
    return Math.round(Math.min(Math.max(width * (panel.field ? 0.8 : 0.66), 230), 480));
  }

  function draw(plot, panel, state) {
    const width = plot.clientWidth;
    const scale = scaleOf(panel.z, state);
    const shown = panel.series
      .filter((series) => !state.hidden.has(series.name) && !state.hidden.has(series.run))
      .flatMap((series) => soFar(series, state.step));
    const layout = {
      width,
      height: heightOf(panel, width),
      font: { color: theme("ink"), family: getComputedStyle(document.body).fontFamily, ...font(12) },
      paper_bgcolor: theme("paper"),
      plot_bgcolor: theme(panel.field ? "gap" : "paper"),
      hoverlabel: { bgcolor: theme("tint"), bordercolor: theme("soft"), font: { color: theme("ink") }, align: "left" },
      hovermode: "closest",
      showlegend: false,
      uirevision: panel.view === "flat" ? String(state.log) : "kept",
    };
    let traces;
    if (panel.view === "flat") {
      traces = panel.field ? contourTraces(panel, scale, state) : [];
      traces.push(...shown.flatMap((series) => flatTraces(panel, series, state)));
      layout.xaxis = flatAxis(panel.x, state, !panel.field, width - 70);
      // A long list of bars is entered from the top.
      if (layout.height > 600) layout.xaxis.side = "top";
      layout.yaxis = flatAxis(panel.y, state, !panel.field, layout.height - 50);
      layout.margin = { l: 48, r: 12, t: 12, b: 42 };
    } else {
      traces = [surfaceTrace(panel, scale), ...shown.map((series) => spatialTrace(series, panel.z.scales.indexOf(scale)))];
      layout.scene = scene(panel, scale, width);
      layout.margin = { l: 0, r: 0, t: 0, b: 0 };
    }
    plot.style.height = `${layout.height}px`;
    const buttons = panel.view === "flat" ? ["resetScale2d"] : ["resetCameraLastSave3d"];
    const config = { displaylogo: false, scrollZoom: false, doubleClick: "reset", modeBarButtons: [buttons] };
    const drawn = Plotly.react(plot, traces, layout, config);
    plot.querySelector(".still")?.remove();
    if (root.classList.contains("printing")) addStill(plot);
    return drawn;
  }

  // Printing does not wait for the next WebGL frame, so one is drawn now and copied.
  function addStill(plot) {
    const view = plot._fullLayout.scene?._scene?.glplot;
    if (!view) return;
    view.redraw();
    const { width, height } = view.canvas;
    const still = Object.assign(document.createElement("canvas"), { width, height, className: "still" });
    still.getContext("2d").drawImage(view.canvas, 0, 0);
    view.canvas.after(still);
  }

  // Browsers keep only 8 to 16 WebGL pictures alive. Past that, each is drawn while it is in sight.
  const crowded = figures.flat().filter((panel) => panel.view !== "flat").length > 8;

  // A button and a slider that show the series up to one of these steps.
  function addPlayer(element, steps, show) {
    const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
    const last = steps.length - 1;
    const button = make("button", { textContent: "Play" });
    const slider = make("input", { type: "range", min: 0, max: last, value: last, ariaLabel: "step" });
    const counter = make("output", { value: `step ${steps[last]}` });
    const goTo = (place) => {
      slider.value = place;
      counter.value = `step ${steps[place]}`;
      return show(place === last ? null : steps[place]);
    };
    // A loop that is no longer the latest one ends.
    let playing = null;
    const pause = () => ([playing, button.textContent] = [null, "Play"]);
    button.addEventListener("click", async () => {
      if (playing) return pause();
      const loop = (playing = {});
      button.textContent = "Pause";
      for (let place = slider.valueAsNumber % last; playing === loop; ++place) {
        await Promise.all([goTo(place), new Promise((done) => setTimeout(done, 100))]);
        if (place === last && playing === loop) pause();
      }
    });
    slider.addEventListener("input", () => {
      pause();
      goTo(slider.valueAsNumber);
    });
    const player = make("div", { className: "player" });
    player.append(button, slider, counter);
    element.querySelector("figcaption").before(player);
  }

  function setUp(element, panels, steps) {
    const state = { log: null, hidden: new Set(), step: null };
    const plots = [...element.querySelectorAll(".plot")];
    const resting = new Set(plots.filter((_, i) => crowded && panels[i].view !== "flat"));
    const redraw = () => Promise.all(plots.map((plot, i) => resting.has(plot) || draw(plot, panels[i], state)));

    const watcher = new IntersectionObserver((changes) => {
      for (const { target, isIntersecting } of changes) {
        resting[isIntersecting ? "delete" : "add"](target);
        if (isIntersecting) draw(target, panels[plots.indexOf(target)], state);
        else Plotly.purge(target);
      }
    });
    for (const plot of resting) {
      plot.style.height = `${heightOf(panels[plots.indexOf(plot)], plot.clientWidth)}px`;
      watcher.observe(plot);
    }

    const switchable = panels.flatMap((panel) => [panel.z, panel.y, panel.x]).find((axis) => axis.scales.length > 1);
    if (switchable) {
      const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: switchable.scales[0].log });
      box.addEventListener("change", () => {
        state.log = box.checked;
        redraw();
      });
      const label = document.createElement("label");
      label.append(box, " log scale");
      element.querySelector("header").append(label);
    }
    for (const button of element.querySelectorAll(".legend button")) {
      button.addEventListener("click", () => {
        const wasHidden = state.hidden.delete(button.textContent);
        if (!wasHidden) state.hidden.add(button.textContent);
        button.setAttribute("aria-pressed", String(wasHidden));
        redraw();
      });
    }
    if (steps.length) {
      addPlayer(element, steps, (step) => {
        state.step = step;
        return redraw();
      });
    }
    return redraw;
  }

  const redraws = [...document.querySelectorAll("figure")].map((element, i) => setUp(element, figures[i], moments[i]));
  let drawnWidth = 0;
  function redrawAll() {
    drawnWidth = document.querySelector("main").clientWidth;
    return Promise.all(redraws.map((redraw) => redraw()));
  }

  // The first drawing may bring a scroll bar, and with it a new width.
  new ResizeObserver(([{ target }]) => {
    if (target.clientWidth !== drawnWidth) requestAnimationFrame(redrawAll);
  }).observe(document.querySelector("main"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawAll);
  for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) {
    addEventListener(event, () => {
      root.classList.toggle("printing", printing);
      redrawAll();
    });
  }
  redrawAll().then(() => root.classList.add("ready"));
})();
