import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copyFixture, dependencies, pack, peers, unpack, write } from '../support/packed.ts';
import { node, root } from '../support/process.ts';

const tarball = pack();

/** A project with the suite in two test files: one fakes the timers before it imports holdfast, and one after. */
function project(extension, testFile, ...packages) {
  const cwd = unpack(tarball, [...dependencies, ...peers, ...packages]);
  copyFixture('runner-suite.cjs', cwd);
  write(cwd, {
    'package.json': {},
    [`before.test.${extension}`]: testFile(true),
    [`after.test.${extension}`]: testFile(false),
  });
  return cwd;
}

async function expectToPass(cwd, args) {
  const { code, stdout, stderr } = await node(args, { cwd }).ended;
  expect(code, stdout + stderr).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({ numPassedTests: 10 });
}

test('holdfast works under default Jest with fake timers', async () => {
  const cwd = project(
    'js',
    (before) => `require('./runner-suite.cjs')(globalThis, jest, (name) => require(name), ${before});`,
  );
  const jest = join(root, 'node_modules/jest/bin/jest.js');
  await expectToPass(cwd, [
    jest,
    '--runInBand',
    '--forceExit',
    '--json',
    '--no-watchman',
    '--cacheDirectory',
    join(cwd, '.cache'),
  ]);
});

test('holdfast works under default Vitest with fake timers', async () => {
  const testFile = (before) => `
    import * as vitest from 'vitest';
    import suite from './runner-suite.cjs';
    suite(vitest, vitest.vi, (name) => import(name), ${before});`;
  const cwd = project('mjs', testFile, 'vitest');
  await expectToPass(cwd, [join(root, 'node_modules/vitest/vitest.mjs'), 'run', '--reporter=json']);
});
