// For tests of tools that only a development install has. CI must have them all.

import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

export const installed = (...path) => fileURLToPath(new URL(`../../node_modules/${path.join('/')}`, import.meta.url));
export const needs = (name) => ({
  skip: !process.env.CI && !existsSync(installed(name)) && `${name} is not installed`,
});
