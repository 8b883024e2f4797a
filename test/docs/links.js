// Finds the links in a copy of the manual that lead to no file or heading of it.

import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, sep } from 'node:path';

const proseOf = (path) => readFileSync(path, 'utf8').replace(/^ *```.*?^ *```/gms, '');

/** As GitHub names them. */
function anchorsOf(path) {
  return [...proseOf(path).matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
}

/** Every page under docs/, at any depth, as a path from the root. */
export function pagesOf(root) {
  const names = readdirSync(join(root, 'docs'), { recursive: true }).filter((name) => name.endsWith('.md'));
  return names.map((name) => `docs/${name.replaceAll(sep, '/')}`).sort();
}

export function brokenLinks(root) {
  return ['README.md', 'CHANGELOG.md', 'examples/README.md', ...pagesOf(root)].flatMap((page) => {
    const links = [...proseOf(join(root, page)).matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)/g)];
    const broken = links.filter(([, file, anchor]) => {
      const target = file === '' ? join(root, page) : join(root, dirname(page), file);
      return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
    });
    return broken.map(([link]) => `${page}: ${link}`);
  });
}
