// Arithmatex wraps each formula in two-character delimiters: \( \) inline, and \[ \] displayed.
for (const formula of document.querySelectorAll(".arithmatex")) {
  const displayMode = formula.tagName === "DIV";
  katex.render(formula.textContent.trim().slice(2, -2), formula, { displayMode, throwOnError: false });
}
