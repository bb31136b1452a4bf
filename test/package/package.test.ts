import { randomUUID } from 'node:crypto';
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { publint } from 'publint';
import { describe, expect, test } from 'vitest';
import { url as amqpUrl, withoutBroker } from '../backends/rabbitmq/support.ts';
import { examples, textOf } from '../support/manual.ts';
import { copyFixture, dependencies, link, manifest, pack, peers, unpack, write } from '../support/packed.ts';
import { node, root, start } from '../support/process.ts';
import { scratchDir } from '../support/scratch.ts';

const tarball = pack();
const install = (...names) => unpack(tarball, names);
const commandIn = (project) => join(project, 'node_modules/holdfast', manifest.bin.holdfast);
const entryPoints = Object.keys(manifest.exports)
  .filter((path) => !path.endsWith('.json'))
  .map((path) => `holdfast${path.slice(1)}`);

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
  const cwd = install(...dependencies, ...peers, '@types/node');
  const uses = entryPoints
    .map((name, n) => `import * as m${n} from '${name}'; console.log(Object.keys(m${n}).length > 0);`)
    .join('\n');
  const typed =
    "import { defineQueues } from 'holdfast';\n// @ts-expect-error\ndefineQueues({ a: { concurrency: 'many' } }).b;";
  const files = { 'esm.mts': uses, 'cjs.cts': uses, 'typed.mts': typed, 'typed.cts': typed };
  write(cwd, files);
  // Under node16, a CommonJS file may not import the declarations of an ES module.
  const flags = ['--strict', '--module', 'node16', '--target', 'es2022', '--types', 'node'];
  expect(
    await start(join(root, 'node_modules/.bin/tsc'), [...flags, ...Object.keys(files)], { cwd }).ended,
  ).toMatchObject({ code: 0, stdout: '' });
  // Without require(esm), Node takes the CommonJS build.
  for (const args of [['esm.mjs'], ['cjs.cjs'], ['--no-experimental-require-module', 'cjs.cjs']]) {
    expect(await node(args, { cwd }).ended).toMatchObject({ code: 0, stdout: 'true\n'.repeat(entryPoints.length) });
  }
  expect(await start(commandIn(cwd), ['--version']).ended).toMatchObject({ stdout: `${manifest.version}\n` });
});

test('tools that do not read "exports" are led to the types of every entry point', () => {
  const expected = Object.entries(manifest.exports)
    .filter(([, entry]) => entry.require)
    .map(([path, entry]) => [path.slice(2), [entry.require.replace(/js$/, 'd.ts')]]);
  expect({ '': [manifest.types], ...manifest.typesVersions['*'] }).toEqual(Object.fromEntries(expected));
});

test('require and import give one copy, in Node and in a bundle', async () => {
  const cwd = install(...dependencies);
  const compare =
    "import('holdfast').then((esm) => console.log(esm.createWorker === require('holdfast').createWorker))";
  write(cwd, { 'both.cjs': compare });
  await build({ entryPoints: [join(cwd, 'both.cjs')], outfile: join(cwd, 'out.cjs'), bundle: true, platform: 'node' });
  for (const file of ['both.cjs', 'out.cjs'])
    expect(await node([file], { cwd }).ended).toMatchObject({ stdout: 'true\n', stderr: '' });
});

test('instanceof holds for the errors of a second copy, and keeps its meaning for subclasses', async () => {
  const cwd = install(...dependencies);
  const program = `
    const one = require('holdfast');
    const two = require('./node_modules/holdfast/dist/cjs/index.js');
    class Mine extends one.FatalError {}
    const classes = { HoldfastError: one.HoldfastError, FatalError: one.FatalError, Mine };
    const values = [new two.HoldfastError('limit', ''), new two.FatalError(), new Mine(), new Error(), null, 'text'];
    const kinds = values.map((value) => Object.keys(classes).filter((name) => value instanceof classes[name]));
    console.log(JSON.stringify({ copies: new Set([one.FatalError, two.FatalError]).size, kinds }));`;
  expect(JSON.parse((await node(['-e', program], { cwd }).ended).stdout)).toEqual({
    copies: 2,
    kinds: [['HoldfastError'], ['FatalError'], ['FatalError', 'Mine'], [], [], []],
  });
});

test('both builds carry the licence of the code that they include', () => {
  const licence = readFileSync(join(root, 'node_modules/tinyqueue/LICENSE'), 'utf8').match(/Copyright.*/)[0];
  for (const chunks of [join(root, 'dist/chunks'), join(root, 'dist/cjs/chunks')]) {
    const texts = readdirSync(chunks).map((name) => readFileSync(join(chunks, name), 'utf8'));
    expect(texts.find((text) => text.includes('TinyQueue = class'))).toContain(licence);
  }
});

test("the README's first example runs without the other backends' packages, also when bundled", async () => {
  const cwd = install('better-sqlite3', 'croner', 'ms', 'zod');
  write(cwd, { 'jobs.mjs': examples[0].code });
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

test.each(['cjs', 'esm'])("the manual's recipe for %s bundles every entry point", async (format) => {
  const recipe = textOf('docs/installing.md').match(new RegExp(`^npx (esbuild .*--format=${format}[^\`]*)`, 'm'))[1];
  const cwd = install(...dependencies, ...peers);
  copyFixture('every-entry.mjs', cwd, 'app.js');
  for (const name of entryPoints) expect(readFileSync(join(cwd, 'app.js'), 'utf8')).toContain(`'${name}'`);
  const bundling = start('sh', ['-c', `${join(root, 'node_modules/.bin')}/${recipe}`], { cwd });
  expect(await bundling.ended).toMatchObject({ code: 0, stderr: expect.not.stringContaining('WARNING') });

  const elsewhere = scratchDir();
  link(elsewhere, ['better-sqlite3', 'zeromq']);
  cpSync(join(cwd, 'out'), elsewhere, { recursive: true });
  const queue = `t${randomUUID().slice(0, 8)}`;
  const backends = ['memory', 'sqlite', 'zeromq', ...(withoutBroker ? [] : ['rabbitmq'])];
  const args = [readdirSync(join(cwd, 'out'))[0], queue, withoutBroker ? '' : amqpUrl];
  expect(await node(args, { cwd: elsewhere }).ended).toMatchObject({
    code: 0,
    stdout: `${backends.map((name) => `${name} arrived\n`).join('')}dashboard 200\n`,
  });
});

test('holdfast run --port needs no other peer than prom-client', async () => {
  const cwd = install(...dependencies, 'prom-client');
  write(cwd, {
    'app.mjs': `
      import { createWorker, defineMessage, handle } from 'holdfast';
      import { memory } from 'holdfast/memory';
      export default createWorker({ backend: memory(), handlers: [handle(defineMessage('m'), () => {})] });`,
  });
  const running = node([commandIn(cwd), 'run', '--app', 'app.mjs', '--port', '0'], { cwd });
  await running.saw('Working on');
  const response = await fetch(`${running.stderr.match(/http:\S+/)[0]}/metrics`);
  expect(await response.text()).toContain('holdfast_queue_jobs');
});

describe('one line says what to do when better-sqlite3', () => {
  const enqueue = (cwd, ...flags) =>
    node([...flags, commandIn(cwd), 'enqueue', 'job', '1', '--url', 'jobs.db', '--queue', 'q'], { cwd }).ended;
  const failure = (line) => ({ code: 1, stderr: expect.stringMatching(new RegExp(`(^|\n)holdfast: .*${line}.*\n$`)) });

  test('is missing', async () => {
    expect(await enqueue(install(...dependencies))).toMatchObject(failure('not installed. Add better-sqlite3@1[23]'));
  });

  test('is too new for this Node', async () => {
    const cwd = install(...dependencies);
    write(cwd, {
      'node_modules/better-sqlite3/package.json': { version: '13.0.0' },
      'node_modules/better-sqlite3/index.js': "process.kill(process.pid, 'SIGKILL');",
      'older-node.cjs': "Object.defineProperty(process.versions, 'napi', { value: '9' });",
    });
    expect(await enqueue(cwd, '--require', './older-node.cjs')).toMatchObject(
      failure('13.0.0 needs Node 22.14 or later.*Add better-sqlite3@12'),
    );
  });

  test('has no addon, or one that does not load', async () => {
    const cwd = install(...dependencies, 'bindings');
    for (const part of ['package.json', 'lib'].map((name) => `node_modules/better-sqlite3/${name}`))
      cpSync(join(root, part), join(cwd, part), { recursive: true });
    expect(await enqueue(cwd)).toMatchObject(failure('not built for Node .*npm rebuild better-sqlite3'));
    write(cwd, { 'node_modules/better-sqlite3/build/Release/better_sqlite3.node': 'for another machine' });
    expect(await enqueue(cwd)).toMatchObject(failure('not built for Node .*npm rebuild better-sqlite3'));
  });
});
