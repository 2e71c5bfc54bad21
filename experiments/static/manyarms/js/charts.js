// Draws each element that has a Vega-Lite spec in `data-spec`, and keeps it up to date.

const charts = new Map();
let library;

// Vega is large, so only pages with a chart fetch it.
function loadVega(src) {
  library ??= new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
  return library;
}

const OPTIONS = {
  actions: false,
  renderer: "svg",
  // Interpret expressions and inject no styles, as the content security policy requires.
  ast: true,
  defaultStyle: false,
  tooltip: { disableDefaultStyle: true },
};

async function draw(element, chart) {
  const source = element.dataset.spec;
  const width = element.clientWidth;
  if (!width || (source === chart.source && width === chart.width)) return;
  await loadVega(element.dataset.library);
  const { datasets = {}, ...spec } = JSON.parse(source);
  const form = JSON.stringify([spec, width]);
  if (form === chart.form) {
    for (const [name, rows] of Object.entries(datasets)) chart.embedded.view.data(name, rows);
    await chart.embedded.view.resize().runAsync();
  } else {
    // Drawn off the page and then swapped in, so that nothing flickers.
    const canvas = document.createElement("div");
    const embedded = await vegaEmbed(canvas, { ...spec, datasets, width }, OPTIONS);
    chart.embedded?.finalize();
    chart.embedded = embedded;
    element.replaceChildren(canvas);
  }
  Object.assign(chart, { source, width, form });
}

function update(element) {
  const chart = charts.get(element);
  if (chart) chart.queue = chart.queue.then(() => draw(element, chart)).catch(console.error);
}

const sizes = new ResizeObserver((entries) => entries.forEach(({ target }) => update(target)));

function refresh() {
  for (const [element, chart] of charts) {
    if (element.isConnected) continue;
    sizes.unobserve(element);
    chart.embedded?.finalize();
    charts.delete(element);
  }
  for (const element of document.querySelectorAll("[data-spec]")) {
    if (charts.has(element)) update(element);
    else {
      charts.set(element, { queue: Promise.resolve() });
      sizes.observe(element);
    }
  }
}

document.addEventListener("htmx:afterSettle", refresh);
refresh();
