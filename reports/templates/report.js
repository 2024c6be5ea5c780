const data = JSON.parse(document.getElementById("data").textContent);
for (const chart of document.querySelectorAll(".timeline")) {
  const own = (row) => row.host === chart.dataset.host && row.allocator === chart.dataset.allocator;
  const view = data.views.find(own);
  const peak = data.allocators.find(own);
  const line = { x: view.time_ps.map((t) => t / 1e9), y: view.in_use_bytes.map((b) => b / 2 ** 20) };
  Plotly.newPlot(chart, [{ ...line, line: { shape: "hv" }, fill: "tozeroy" }], {
    height: 300,
    margin: { t: 30 },
    xaxis: { title: { text: "ms" } },
    yaxis: { title: { text: "MiB" } },
    annotations: [{ x: peak.peak_time_ps / 1e9, y: peak.peak_bytes / 2 ** 20, text: "peak" }],
  });
}
