for (const button of document.querySelectorAll("button.save")) {
  button.addEventListener("click", () => {
    const svg = button.parentElement.querySelector("svg");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
    link.download = svg.getAttribute("aria-label").replace(/\W+/g, "-").toLowerCase() + ".svg";
    link.click();
  });
}
