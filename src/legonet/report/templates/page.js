// Downloads of figures, and tables that sort by a click on a heading.
(() => {
  const DPI = 300, CSS_DPI = 96, PNG_HEADER_BYTES = 33;
  // PNG's pHYs chunk for 11,811 pixels a metre, with its checksum. A canvas writes none.
  const RESOLUTION = [0, 0, 0, 9, 112, 72, 89, 115, 0, 0, 46, 35, 0, 0, 46, 35, 1, 120, 165, 63, 118];

  function save(url, name) {
    Object.assign(document.createElement("a"), { href: url, download: name }).click();
  }

  function savePng(image, name) {
    const canvas = document.createElement("canvas");
    canvas.width = Math.round(image.naturalWidth * DPI / CSS_DPI);
    canvas.height = Math.round(image.naturalHeight * DPI / CSS_DPI);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    canvas.toBlob(png => {
      const parts = [png.slice(0, PNG_HEADER_BYTES), new Uint8Array(RESOLUTION), png.slice(PNG_HEADER_BYTES)];
      save(URL.createObjectURL(new Blob(parts, { type: "image/png" })), name);
    });
  }

  function sortBy(heading) {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const text = new Intl.Collator(undefined, { numeric: true });
    const value = cell => Number.isNaN(Number(cell)) ? sign * Number.MAX_VALUE : Number(cell); // blanks last
    const compare = heading.classList.contains("text") ? text.compare : (a, b) => value(a) - value(b);
    const rows = [...body.rows].map(row => [row.cells[heading.cellIndex].textContent, row]);
    body.append(...rows.sort((a, b) => sign * compare(a[0], b[0])).map(([, row]) => row));
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  }

  document.addEventListener("click", ({ target }) => {
    if (target.matches(".sortable th")) sortBy(target);
    if (!target.matches("figure [data-save]")) return;
    const image = target.closest("figure").querySelector("img");
    const name = `${image.dataset.name}.${target.dataset.save}`;
    if (target.dataset.save === "png") savePng(image, name);
    else save(image.src, name);
  });
})();
