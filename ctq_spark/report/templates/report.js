const byId = (id) => document.getElementById(id);

byId("filter")?.addEventListener("input", ({ target }) => {
  for (const cell of document.querySelectorAll(".ranking .page")) {
    cell.parentElement.hidden = !cell.textContent.toLowerCase().includes(target.value.toLowerCase());
  }
});

// In a notebook's frame, a link to "#name" would load the notebook's own address.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    byId(link.getAttribute("href").slice(1)).scrollIntoView();
  });
}

async function loadPlotly() {
  const binary = atob(byId("plotly").textContent);
  const packed = new Uint8Array(binary.length).map((_, place) => binary.charCodeAt(place));
  const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const script = document.createElement("script");
  script.textContent = await new Response(unpacked).text();
  document.head.append(script);
}

async function drawCharts() {
  const axis = { automargin: true, fixedrange: true, zeroline: false, gridcolor: "#eceef2", title: { standoff: 6 } };
  const layout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#4a5468" },
    margin: { l: 8, r: 8, t: 8, b: 8, pad: 3 },
    showlegend: false,
    legend: { x: 0, y: 1 },
    xaxis: axis,
    yaxis: axis,
  };
  const config = { displayModeBar: false, responsive: true, typesetMath: false };
  const charts = JSON.parse(byId("charts").textContent);
  for (const place of document.querySelectorAll(".chart")) {
    const chart = charts[place.id.replace("chart-", "")];
    await Plotly.newPlot(place, chart.data, { template: { layout }, ...chart.layout }, config);
    // Lets the browser paint and scroll between charts.
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.classList.add("drawn");
}

loadPlotly().then(drawCharts);
