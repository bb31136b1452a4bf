// Installs the packed holdfast from the registry with each package manager. No install script runs, so nothing is
// compiled: where better-sqlite3 needs an addon, it gets the one that the checkout has built.
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copyFixture, pack, write } from '../support/packed.ts';
import { node, root, start } from '../support/process.ts';
import { scratchDir } from '../support/scratch.ts';

const tarball = pack();
const registry = execFileSync('npm', ['config', 'get', 'registry'], { encoding: 'utf8' }).trim();
const builtSqlite = join(root, 'node_modules/better-sqlite3');
const SQLITE = `better-sqlite3@${JSON.parse(readFileSync(join(builtSqlite, 'package.json'), 'utf8')).version}`;
const ADDON = 'build/Release/better_sqlite3.node';

const MANAGERS = {
  npm: ['npm', 'install', '--no-audit', '--no-update-notifier'],
  pnpm: [join(root, 'node_modules/.bin/pnpm'), 'add', '--config.update-notifier=false'],
  yarn: [join(root, 'node_modules/.bin/yarn'), 'add', '--non-interactive'],
};

const env = { YARN_DISABLE_SELF_UPDATE_CHECK: 'true' };

const APP = `
  import { createWorker, defineMessage, handle } from 'holdfast';
  import { sqlite } from 'holdfast/sqlite';
  const greet = handle(defineMessage('greet'), (name: unknown) => console.log('hello', name));
  export default createWorker({ backend: sqlite('jobs.db'), handlers: [greet] });`;

function project(manager) {
  const cwd = scratchDir();
  write(cwd, { 'package.json': { name: 'app', private: true }, 'app.ts': APP });
  const [command, ...args] = MANAGERS[manager];
  const holdfast = (...words) => start(join(cwd, 'node_modules/.bin/holdfast'), [...words, '--app', 'app.ts'], { cwd });
  return {
    cwd,
    enqueue: () => holdfast('enqueue', 'greet', '"Ada"').ended,
    run: () => holdfast('run', '--until-empty').ended,
    async add(...packages) {
      const flags = ['--ignore-scripts', '--prefer-offline', '--registry', registry];
      const { code, stdout, stderr } = await start(command, [...args, ...flags, ...packages], { cwd, env }).ended;
      expect(code, stdout + stderr).toBe(0);
    },
    lendAddon: () =>
      cpSync(join(builtSqlite, ADDON), join(realpathSync(join(cwd, 'node_modules/better-sqlite3')), ADDON)),
  };
}

test('npm installs every peer but zeromq, and a better-sqlite3 that suits this Node', async () => {
  const { cwd, add } = project('npm');
  await add(tarball);
  const program = "require('holdfast/telemetry'); require('holdfast/sqlite').sqlite('jobs.db');";
  expect(await node(['-e', program], { cwd }).ended).toMatchObject({ code: 0, stderr: '' });
});

test.each(['pnpm', 'yarn'])('after %s adds holdfast alone, it works or one line says what to add', async (manager) => {
  const { add, enqueue } = project(manager);
  await add(tarball);
  const works = manager === 'pnpm' && Number(process.versions.napi) >= 10;
  const advice = { code: 1, stderr: expect.stringMatching(/^holdfast: .*Add better-sqlite3@1[23] .*\n$/) };
  expect(await enqueue()).toMatchObject(works ? { code: 0 } : advice);
});

test.each(Object.keys(MANAGERS))("with %s, holdfast runs a job and shares the app's older peers", async (manager) => {
  const { cwd, add, lendAddon, enqueue, run } = project(manager);
  await add(tarball, SQLITE, '@opentelemetry/api@1.8.0', '@opentelemetry/sdk-trace-base@1.22.0', 'prom-client@14.0.0');
  lendAddon();
  expect(await enqueue()).toMatchObject({ code: 0 });
  expect(await run()).toMatchObject({ code: 0, stdout: expect.stringContaining('hello Ada') });

  copyFixture('traced-job.cjs', cwd);
  const { stdout, stderr } = await node(['traced-job.cjs'], { cwd }).ended;
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toEqual({ spans: ['send m', 'process m'], counted: true });
});
