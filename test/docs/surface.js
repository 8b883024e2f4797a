// The package's public names and their members, as TypeScript sees them in the built declarations.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** For each entry point, such as 'freshet/nn', a map from each export to the names of its members. */
export async function publicSurface() {
  const { API, SymbolFlags, TypeFlags } = await import('typescript/sync');
  const { name, exports } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  const entries = Object.entries(exports).filter(([, { types }]) => types);
  const api = new API({ cwd: ROOT });
  try {
    const files = entries.map(([, { types }]) => join(ROOT, types));
    const program = api.createProgram(files, { strict: true, types: [] });
    const { checker } = program.getProject();
    const isOurs = ({ name, declarations }) =>
      declarations.length === 0
        ? name !== 'prototype'
        : declarations.some(({ path }) => !path.includes('node_modules'));
    const describe = (alias) => {
      const symbol = alias.flags & SymbolFlags.Alias ? checker.getAliasedSymbol(alias) : alias;
      const isType = symbol.flags & (SymbolFlags.Class | SymbolFlags.Interface | SymbolFlags.TypeAlias);
      const type = isType && checker.getDeclaredTypeOfSymbol(symbol);
      const members = type && !(type.flags & TypeFlags.Union) ? checker.getPropertiesOfType(type) : [];
      const statics =
        symbol.flags & SymbolFlags.Class ? checker.getPropertiesOfType(checker.getTypeOfSymbol(symbol)) : [];
      // Symbols and #private fields have names of other forms.
      return [...members, ...statics]
        .filter(isOurs)
        .map((member) => member.name)
        .filter((text) => /^[a-z]\w*$/i.test(text));
    };
    return new Map(
      entries.map(([path], i) => {
        const module = checker.getSymbolAtLocation(program.getSourceFile(files[i]));
        const symbols = checker.getExportsOfModule(module);
        return [name + path.slice(1), new Map(symbols.map((symbol) => [symbol.name, describe(symbol)]))];
      }),
    );
  } finally {
    api.close();
  }
}
