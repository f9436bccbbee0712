// Three planes and a surface of one case. Voxel axes run to the patient's right (0), front (1) and head (2).
// No text of the user's is given to Plotly, which would read it as markup.
const viewer = (() => {
  // Each picture's horizontal axis is reversed, which puts the patient's right, or else the front, on the left.
  const PLANES = {
    axial: { through: 2, across: 0, up: 1 },
    sagittal: { through: 0, across: 1, up: 2 },
    coronal: { through: 1, across: 0, up: 2 },
  };
  const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
  const BLACK = { paper_bgcolor: "#000", plot_bgcolor: "#000", margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, hovermode: false };
  const WHEEL_PIXELS_PER_SLICE = 40;
  const view = { plane: "axial", outline: true, whole: false, zooms: 0, levels: [] };
  const plotOf = id => document.querySelector(`#${id} .plot`);
  const slider = id => document.getElementById(id);
  let shown = null, at = null, colours = [];

  async function unpack(text, Type) {
    const binary = atob(text), bytes = new Uint8Array(binary.length);
    for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Type(await new Response(stream).arrayBuffer());
  }

  async function decode(content) {
    const jobs = [
      ...content.images.map(image => [image, "data", Uint8Array]),
      [content.mask, "data", Uint16Array],
      ...content.surfaces.flatMap(surface => [[surface, "xyz", Float32Array], [surface, "ijk", Uint32Array]]),
    ];
    await Promise.all(jobs.map(async ([owner, name, Type]) => { owner[name] = await unpack(owner[name], Type); }));
    return content;
  }

  // The rows of a layer's slice at the cross, from the bottom; null if the layer does not reach it.
  function slice(layer, { through, across, up }, alwaysNearest = false) {
    const { start, step, shape, data } = layer;
    const exact = Math.round((at[through] - start[through]) / step[through]);
    const index = Math.min(Math.max(exact, 0), shape[through] - 1);
    if (index !== exact && !alwaysNearest) return null;
    const strides = [shape[1] * shape[2], shape[2], 1];
    return Array.from({ length: shape[up] }, (_, y) => {
      const row = new data.constructor(shape[across]), first = index * strides[through] + y * strides[up];
      for (let x = 0; x < row.length; x++) row[x] = data[first + x * strides[across]];
      return row;
    });
  }

  function picture(layer, plane, isLowest) {
    const z = slice(layer, plane, isLowest), { across, up } = plane;
    return z && {
      type: "heatmap", z, zsmooth: "fast", showscale: false, colorscale: [[0, "#000"], [1, "#fff"]],
      x0: layer.start[across], dx: layer.step[across], y0: layer.start[up], dy: layer.step[up],
      zmin: slider("black").valueAsNumber, zmax: Math.max(slider("white").valueAsNumber, slider("black").valueAsNumber + 1),
    };
  }

  // The edges of the mask's own voxels, so that the outline is exactly what gets measured.
  function outlines(plane) {
    const rows = slice(shown.mask, plane) ?? [], lines = new Map();
    const left = shown.mask.start[plane.across] - 0.5, bottom = shown.mask.start[plane.up] - 0.5;
    rows.forEach((row, y) => row.forEach((number, x) => {
      if (!number) return;
      if (!lines.has(number)) lines.set(number, { x: [], y: [] });
      const edge = (x0, y0, x1, y1) => {
        lines.get(number).x.push(left + x0, left + x1, null);
        lines.get(number).y.push(bottom + y0, bottom + y1, null);
      };
      if (row[x - 1] !== number) edge(x, y, x, y + 1);
      if (row[x + 1] !== number) edge(x + 1, y, x + 1, y + 1);
      if (rows[y - 1]?.[x] !== number) edge(x, y, x + 1, y);
      if (rows[y + 1]?.[x] !== number) edge(x, y + 1, x + 1, y + 1);
    }));
    return [...lines].map(([number, points]) => ({ type: "scatter", mode: "lines", ...points, line: { color: colours[number - 1], width: 1.5 } }));
  }

  const heightOf = voxel => voxel.reduce((z, index, axis) => z + index * shown.affine[2][axis], shown.affine[2][3]);

  // Levels are axial in the patient, so they slope in an oblique scan.
  function guides({ across, up }) {
    const line = (x0, y0, x1, y1, color, width) => ({ type: "line", x0, y0, x1, y1, line: { color, width, dash: "dot" } });
    const right = shown.shape[across] - 0.5, top = shown.shape[up] - 0.5;
    const rowAt = (z, x) => at[2] + (z - heightOf(at.with(across, x))) / shown.affine[2][2];
    return [
      line(at[across], -0.5, at[across], top, "#ffffff55", 1),
      line(-0.5, at[up], right, at[up], "#ffffff55", 1),
      ...(up === 2 ? view.levels : []).map(z => line(-0.5, rowAt(z, -0.5), right, rowAt(z, right), "#ffe119", 2)),
    ];
  }

  function drawPlane(name) {
    const plane = PLANES[name], { through, across, up } = plane;
    const range = axis => (view.whole ? [0, shown.shape[axis]] : shown.around[axis]).map(edge => edge - 0.5);
    const pictures = shown.images.map((layer, n) => picture(layer, plane, n === 0)).filter(Boolean);
    const height = name === "axial" ? `, z = ${heightOf(at).toFixed(1)} mm` : "";
    document.querySelector(`#${name} > span`).textContent = `${name} ${at[through] + 1} of ${shown.shape[through]}${height}`;
    return Plotly.react(plotOf(name), [...pictures, ...(view.outline ? outlines(plane) : [])], {
      ...BLACK, uirevision: view.zooms, shapes: view.outline ? guides(plane) : [],
      xaxis: { visible: false, range: range(across).reverse() },
      yaxis: { visible: false, range: range(up), scaleanchor: "x", scaleratio: shown.spacing[up] / shown.spacing[across] },
    }, CONFIG);
  }

  function drawSolid() {
    const thirds = array => [0, 1, 2].map(n => array.subarray(n * array.length / 3, (n + 1) * array.length / 3));
    const low = [Infinity, Infinity, Infinity], high = low.map(limit => -limit);
    const meshes = shown.surfaces.map(({ number, xyz, ijk }) => {
      const [x, y, z] = thirds(xyz), [i, j, k] = thirds(ijk);
      [x, y, z].forEach((values, axis) => values.forEach(mm => {
        low[axis] = Math.min(low[axis], mm);
        high[axis] = Math.max(high[axis], mm);
      }));
      return { type: "mesh3d", x, y, z, i, j, k, color: colours[number - 1], hoverinfo: "skip", lighting: { ambient: 0.55, diffuse: 0.7, specular: 0.1 } };
    });
    if (!meshes.length) return Plotly.purge(plotOf("solid"));
    const reach = 0.65 * Math.max(...high.map((mm, axis) => mm - low[axis]));
    const middle = axis => (low[axis] + high[axis]) / 2;
    const [x, y, z] = [0, 1, 2].map(axis => [0, 0, 1, 1, 2, 2].map((own, n) => middle(axis) + (own === axis) * (n % 2 ? -reach : reach)));
    const letters = { type: "scatter3d", mode: "text", x, y, z, text: [..."RLAPSI"], textposition: "middle center", textfont: { color: "#ffe119" }, hoverinfo: "skip" };
    const axis = n => ({ visible: false, range: [middle(n) - 1.1 * reach, middle(n) + 1.1 * reach] });
    const scene = { xaxis: axis(0), yaxis: axis(1), zaxis: axis(2), aspectmode: "cube", camera: { eye: { x: -0.55, y: 1.3, z: 0.25 } } };
    return Plotly.react(plotOf("solid"), [...meshes, letters], { ...BLACK, scene, uirevision: "kept" }, CONFIG);
  }

  let waiting = false;
  const drawPlanes = () => Promise.all(Object.keys(PLANES).map(drawPlane));
  function redraw() { // at most once a frame, however fast the wheel turns
    if (!waiting) requestAnimationFrame(() => { waiting = false; if (shown) drawPlanes(); });
    waiting = true;
  }

  function moveTo(axis, index) {
    at[axis] = Math.min(Math.max(Math.round(index), 0), shown.shape[axis] - 1);
    redraw();
  }

  function choose(name) {
    view.plane = name;
    for (const other in PLANES) document.getElementById(other).classList.toggle("active", other === name);
  }

  const step = slices => shown && moveTo(PLANES[view.plane].through, at[PLANES[view.plane].through] + slices);

  for (const [name, { across, up }] of Object.entries(PLANES)) {
    const pane = document.getElementById(name);
    let turned = 0, pressed = null;
    pane.addEventListener("wheel", event => {
      event.preventDefault();
      choose(name);
      turned += event.deltaMode ? event.deltaY * WHEEL_PIXELS_PER_SLICE : event.deltaY;
      if (Math.abs(turned) < WHEEL_PIXELS_PER_SLICE) return;
      step(-Math.sign(turned));
      turned = 0;
    }, { passive: false });
    pane.addEventListener("pointerdown", event => { choose(name); pressed = event; }, true);
    addEventListener("pointerup", ({ clientX, clientY }) => { // Plotly covers the page while the button is down.
      if (shown && pressed && Math.hypot(clientX - pressed.clientX, clientY - pressed.clientY) < 4) {
        const box = plotOf(name).getBoundingClientRect(), { xaxis, yaxis } = plotOf(name).layout;
        const along = ({ range: [first, last] }, share) => first + share * (last - first);
        moveTo(across, along(xaxis, (clientX - box.left) / box.width));
        moveTo(up, along(yaxis, (box.bottom - clientY) / box.height));
      }
      pressed = null;
    }, true);
  }
  const resizing = new ResizeObserver(changes => changes.forEach(({ target }) => target.data && Plotly.Plots.resize(target)));
  for (const plot of document.querySelectorAll(".plot")) resizing.observe(plot);
  for (const id of ["black", "white"]) slider(id).addEventListener("input", redraw);
  choose("axial");

  return {
    decode, step, drawSolid,
    choose: number => choose(Object.keys(PLANES)[number - 1]),
    height: () => heightOf(at),
    clear() { shown = null; },
    show(content, labelColours) {
      [shown, at, colours] = [content, [...content.focus], labelColours];
      [slider("black").value, slider("white").value] = content.window;
      view.zooms++;
      return drawPlanes();
    },
    toggle(setting) {
      view[setting] = !view[setting];
      view.zooms += setting === "whole";
      redraw();
      return view[setting];
    },
    setLevels(levels) {
      view.levels = levels.filter(z => z !== null);
      redraw();
    },
  };
})();
