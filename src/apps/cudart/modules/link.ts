// Joins the PTX of separately compiled files into one module, as nvlink joins their machine code.

/** A variable or a function that is declared without `.visible`, `.weak` or `.extern`, and so is one file's own. */
const PRIVATE = /^\.(?:(?:global|const|shared)\b.*?([$\w]+)\s*[[=;]|func\s*(?:\([^)]*\))?\s*([$\w]+))/gm;
const FILE_NUMBER = /((?:\.file|\.loc|inlined_at)\s+)(\d+)/g;

export function linkPtx(texts: readonly string[]): string {
  if (texts.length === 1) return texts[0];
  const taken = new Set<string>();
  let lastFile = 0;
  const parts = texts.map((text, index) => {
    const own = [...text.matchAll(PRIVATE)].map(([, variable, routine]) => variable ?? routine);
    const clashes = new Set(own.filter((name) => taken.has(name)));
    for (const name of own) taken.add(name);
    const offset = lastFile;
    const renumbered = text.replace(FILE_NUMBER, (_, directive: string, number: string) => {
      lastFile = Math.max(lastFile, offset + Number(number));
      return `${directive}${offset + Number(number)}`;
    });
    const body = index === 0 ? renumbered : renumbered.replace(/^\.version.*/m, '');
    return clashes.size === 0
      ? body
      : body.replace(/[$%.\w]+/g, (word) => (clashes.has(word) ? `${word}$${index}` : word));
  });
  return parts.join('\n');
}
