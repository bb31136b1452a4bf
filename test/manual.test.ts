import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { examples, pages, textOf } from './support/manual.ts';
import { node, root, start } from './support/process.ts';

// Inside the package, so that the examples can import it by its name.
const dir = join(root, '.cache/manual');
const fileOf = ({ page, index }) => join(dir, `${basename(page, '.md')}-${index}.ts`);

beforeAll(() => {
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir, { recursive: true });
  for (const example of examples) writeFileSync(fileOf(example), example.code);
  writeFileSync(
    join(dir, 'tsconfig.json'),
    JSON.stringify({
      extends: '../../test/types/tsconfig.json',
      include: ['.', '../../test/types', '../../examples', '../../chaos', '../../scripts'],
    }),
  );
});

test('the type tests, the examples, the scripts and every block of the manual compile', async () => {
  expect(examples.length).toBeGreaterThan(20);
  expect(await start('npx', ['tsc', '-p', dir]).ended).toMatchObject({ code: 0, stdout: '' });
});

test.each(examples.filter(({ runs }) => runs))('the program in $page runs', async (example) => {
  expect(await node(['--import', 'tsx', fileOf(example)], { cwd: dir }).ended).toMatchObject({ code: 0, stderr: '' });
});

test('every link leads to a file and a heading', () => {
  const anchorsOf = (page) =>
    [...textOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w ]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap((page) =>
    [...textOf(page).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      return existsSync(join(root, target)) && (!anchor || anchorsOf(target).includes(anchor))
        ? []
        : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});
