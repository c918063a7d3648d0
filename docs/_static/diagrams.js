// Replaces each Mermaid code block by its diagram, and renders it again when the color theme changes.
(() => {
  const blocks = [...document.querySelectorAll(".highlight-mermaid")];
  if (!blocks.length) return;
  const sources = blocks.map((block) => block.textContent);
  const darkPreference = matchMedia("(prefers-color-scheme: dark)");
  let renderCount = 0;

  async function renderDiagrams() {
    const theme = document.body.dataset.theme;
    const isDark = theme === "dark" || (theme !== "light" && darkPreference.matches);
    mermaid.initialize({ startOnLoad: false, theme: isDark ? "dark" : "neutral" });
    for (const [index, block] of blocks.entries()) {
      block.innerHTML = (await mermaid.render(`diagram-${renderCount++}`, sources[index])).svg;
      block.className = "diagram";
      // On a narrow screen the diagram scrolls horizontally before its labels become illegible.
      const svg = block.firstElementChild;
      svg.style.minWidth = `${Math.min(0.65 * svg.viewBox.baseVal.width, 730)}px`;
    }
  }

  const script = document.createElement("script");
  script.src = new URL("mermaid/mermaid.min.js", document.currentScript.src);
  script.onload = () => {
    renderDiagrams();
    darkPreference.addEventListener("change", renderDiagrams);
    new MutationObserver(renderDiagrams).observe(document.body, { attributeFilter: ["data-theme"] });
  };
  document.head.append(script);
})();
