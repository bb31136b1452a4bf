import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { build } from 'esbuild';
import { publint } from 'publint';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { examples } from './support/manual.ts';
import { node, root, start } from './support/process.ts';
import { scratchDir } from './support/scratch.ts';

const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const entryPoints = Object.keys(manifest.exports)
  .filter((path) => !path.endsWith('.json'))
  .map((path) => `holdfast${path.slice(1)}`);
const packed = mkdtempSync(join(tmpdir(), 'holdfast-pack-'));
const tarball = join(packed, `holdfast-${manifest.version}.tgz`);

// npm builds before it packs, whatever it is told, and that would pull dist from under the other tests.
beforeAll(() => {
  const source = join(packed, 'source');
  mkdirSync(source);
  execFileSync('cp', ['-r', ...manifest.files, 'README.md', 'LICENSE', source], { cwd: root });
  writeFileSync(join(source, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }));
  execFileSync('npm', ['pack', '--silent', '--pack-destination', packed], { cwd: source });
});
afterAll(() => rmSync(packed, { recursive: true }));

function link(project, names) {
  for (const name of names) {
    mkdirSync(dirname(join(project, 'node_modules', name)), { recursive: true });
    symlinkSync(join(root, 'node_modules', name), join(project, 'node_modules', name));
  }
}

/** A project outside the checkout with the tarball unpacked, and no other packages than the ones named. */
function install(...names) {
  const project = scratchDir();
  mkdirSync(join(project, 'node_modules/holdfast'), { recursive: true });
  execFileSync('tar', ['-xzf', tarball, '--strip-components=1', '-C', join(project, 'node_modules/holdfast')]);
  link(project, names);
  return project;
}

async function runsFirstExample(cwd, file) {
  const running = node([file], { cwd });
  await running.saw('sent to ada@example.com on attempt 2');
  expect(await running.kill('SIGINT')).toMatchObject({ code: 0 });
}

test('publint finds no fault', async () => {
  const { messages } = await publint({
    pack: { tarball: new Uint8Array(readFileSync(tarball)).buffer },
    level: 'warning',
  });
  expect(messages).toEqual([]);
});

test('every entry point can be imported and required, with its types, and the command runs', async () => {
  const cwd = install(...Object.keys(manifest.dependencies), 'zeromq', '@types/node');
  const uses = entryPoints
    .map((name, n) => `import * as m${n} from '${name}'; console.log(Object.keys(m${n}).length > 0);`)
    .join('\n');
  const typed =
    "import { defineQueues } from 'holdfast';\n// @ts-expect-error\ndefineQueues({ a: { concurrency: 'many' } }).b;";
  for (const file of ['esm.mts', 'cjs.cts']) writeFileSync(join(cwd, file), `${uses}\nexport {};`);
  writeFileSync(join(cwd, 'typed.mts'), typed);
  const flags = ['--strict', '--module', 'nodenext', '--target', 'es2022', '--types', 'node'];
  expect(
    await start(join(root, 'node_modules/.bin/tsc'), [...flags, 'esm.mts', 'cjs.cts', 'typed.mts'], { cwd }).ended,
  ).toMatchObject({ code: 0, stdout: '' });
  for (const file of ['esm.mjs', 'cjs.cjs']) {
    expect(await node([file], { cwd }).ended).toMatchObject({ code: 0, stdout: 'true\n'.repeat(entryPoints.length) });
  }
  expect(await start(join(cwd, 'node_modules/holdfast', manifest.bin.holdfast), ['--version']).ended).toMatchObject({
    stdout: `${manifest.version}\n`,
  });
});

test("the README's first example runs without the other backends' packages, also when bundled", async () => {
  const cwd = install('better-sqlite3', 'croner', 'ms', 'tinyqueue', 'zod');
  writeFileSync(join(cwd, 'jobs.mjs'), examples[0].code);
  await runsFirstExample(cwd, 'jobs.mjs');

  const elsewhere = scratchDir();
  link(elsewhere, ['better-sqlite3']);
  const outfile = join(elsewhere, 'bundle.mjs');
  await build({
    entryPoints: [join(cwd, 'jobs.mjs')],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    external: ['better-sqlite3'],
  });
  await runsFirstExample(elsewhere, outfile);
});
