import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from './process.ts';

export const pages = [
  'README.md',
  'ARCHITECTURE.md',
  ...readdirSync(join(root, 'docs'))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

export const textOf = (page) => readFileSync(join(root, page), 'utf8');

/** Every TypeScript block. One that opens with "ts run" is a whole program. */
export const examples = pages.flatMap((page) =>
  [...textOf(page).matchAll(/^```ts( run)?\n(.*?)^```$/gms)].map(([, runs, code], index) => ({
    page,
    index,
    runs: Boolean(runs),
    code,
  })),
);
