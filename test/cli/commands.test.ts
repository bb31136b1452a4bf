import { randomUUID } from 'node:crypto';
import { existsSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Parser } from '@asyncapi/parser';
import { handle } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { describe, expect, test } from 'vitest';
import { url as amqpUrl, plainClient, withoutBroker } from '../backends/rabbitmq/support.ts';
import { fixture, jobOn, upTo } from '../support/fixture.ts';
import { needing } from '../support/needs.ts';
import { freePort } from '../support/ports.ts';
import { node, root, start } from '../support/process.ts';
import { scratchDir } from '../support/scratch.ts';

const APP = join(root, 'test/fixtures/app.mjs');

function project(url = 'jobs.db') {
  const cwd = scratchDir();
  const prefix = `t${randomUUID().slice(0, 8)}`;
  const begin = (args, { env, ...options } = {}) =>
    node([join(root, 'dist/cli/main.js'), ...args], {
      cwd,
      env: { APP_URL: url, APP_PREFIX: prefix, HOLDFAST_APP: APP, ...env },
      ...options,
    });
  const cli = (args, options) => begin(args, options).ended;
  async function json(args, options) {
    const { code, stdout, stderr } = await cli([...args, '--json'], options);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  }
  return { cwd, queue: `${prefix}.emails`, begin, cli, json };
}

const emails = (...names) => names.map((name) => JSON.stringify({ to: `${name}@example.com` })).join('\n');

async function repairs(url) {
  const { cli, json, queue } = project(url);
  const counts = async () => (await json(['stats', '-q', queue]))[0];
  expect(await json(['enqueue', 'send-email'], { input: emails('a', 'bad1', 'bad2', 'bad3', 'b') })).toEqual({
    enqueued: 5,
  });
  expect(await cli(['run', '--until-empty'])).toMatchObject({
    code: 0,
    stdout: 'sent a@example.com\nsent b@example.com\n',
  });
  expect(await counts()).toMatchObject({ ready: 0, held: 0, dead: 3, paused: false });

  expect(await json(['dead', 'list', '--group'])).toMatchObject([{ count: 3, cause: 'fatal', name: 'send-email' }]);
  const [first] = await json(['dead', 'list', '--job', 'send-email', '--cause', 'fatal', '--newer-than', '1h']);
  const shown = await cli(['dead', 'show', first.id]);
  expect(shown.stdout).toMatch(/reason +\\u001b\[31mmailbox bad1@example.com is full.*"to": "bad1@example.com"/s);
  expect(await cli(['dead', 'purge', first.id])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Delete 1 dead letter'),
  });
  expect(await json(['dead', 'purge', first.id, '--yes'])).toEqual({ purged: 1 });
  expect(await json(['dead', 'redrive'])).toEqual({ redriven: 2 });
  await json(['pause', queue]);
  expect(await counts()).toMatchObject({ ready: 2, dead: 0, paused: true });
  await json(['resume', queue]);
  expect((await cli(['run', '--until-empty'], { env: { APP_FIXED: '1' } })).stdout).toBe(
    'sent bad2@example.com\nsent bad3@example.com\n',
  );
  expect(await counts()).toMatchObject({ ready: 0, dead: 0 });
}

test('load, fail, find the cause, fix and redrive: on SQLite', () => repairs('jobs.db'));
test("load, fail, find the cause, fix and redrive: on a ZeroMQ worker's store", async () =>
  repairs(`tcp://127.0.0.1:${await freePort()}`));

needing(withoutBroker, 'on RabbitMQ', () => {
  test('load, fail, find the cause, fix and redrive', () => repairs(amqpUrl));

  test('migrate shows its plan, asks, and carries it out; and looking creates no queue', async () => {
    const { cli, json, queue } = project(amqpUrl);
    const { channel, length } = await plainClient();
    await json(['stats']);
    expect(await cli(['pause', queue, '--url', amqpUrl])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('There is no queue'),
    });
    expect(await length(queue)).toBe('missing');
    await (await channel()).assertQueue(queue);
    expect(await cli(['run'])).toMatchObject({ code: 1, stderr: expect.stringContaining('holdfast migrate') });
    expect(await cli(['migrate'])).toMatchObject({ code: 2, stderr: expect.stringMatching(/1\. Recreate.*--yes/s) });
    expect(await json(['migrate', '--yes'])).toMatchObject({ applied: true });
    expect(await json(['migrate', '--plan'])).toEqual({ steps: [], applied: false });
  });
});

describe('enqueue', () => {
  test('a file with a BOM, CRLF and blank lines loads like a clean one, with exact integers', async () => {
    const { cwd, json, queue } = project();
    writeFileSync(
      join(cwd, 'in.jsonl'),
      `\ufeff${emails('a')}\r\n\r\n \r\n{"to":"b@example.com","id":9007199254740993}\r${emails('c')}\r\n`,
    );
    expect(await json(['enqueue', 'send-email', '-f', 'in.jsonl', '--delay', '1h'])).toEqual({ enqueued: 3 });
    const held = await fixture(sqlite(join(cwd, 'jobs.db'))).admin.held(queue);
    expect(held.map(({ payload }) => payload)).toEqual([
      { to: 'a@example.com' },
      { to: 'b@example.com', id: 9007199254740993n },
      { to: 'c@example.com' },
    ]);
  });

  test.each([
    [`${emails('a')}\n\n{"to":"nobody"}`, 'Line 3: payload.to: Invalid email address. Nothing was enqueued'],
    [`${emails('a')}\n{"to":`, 'Line 2: it is not JSON'],
    [Buffer.from(`\ufeff${emails('a')}`, 'utf16le'), 'not UTF-8'],
  ])('bad input is named, and nothing of a small file is stored (%#)', async (input, message) => {
    const { cli, cwd } = project();
    expect(await cli(['enqueue', 'send-email'], { input })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(message),
    });
    expect(readdirSync(cwd)).toEqual([]);
  });

  test('a long load says how far it came, and can go on from there', async () => {
    const { cli, json, queue } = project();
    const lines = upTo(25_000).map((n) => emails(`n${n}`));
    const broken = { input: lines.with(20_500, '{}').join('\n') };
    expect(await cli(['enqueue', 'send-email', '--check'], broken)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('Line 20501'),
    });
    expect((await cli(['enqueue', 'send-email'], broken)).stderr).toMatch(
      /Line 20501: .* 20,000 jobs before line 20001 were enqueued. Go on with --from-line 20001\n/,
    );
    await json(['enqueue', 'send-email', '--from-line', '20001'], { input: lines.join('\n') });
    expect(await json(['stats', '--url', 'jobs.db'])).toEqual([
      { queue, ready: 25_000, running: 0, held: 0, dead: 0, paused: false },
    ]);
  });
});

test('run serves health and metrics, stops gracefully on a signal and at once on a second', async () => {
  const { begin, json, queue } = project();
  await json(['enqueue', 'send-email', '{"to":"a@example.com"}']);
  await json(['enqueue', 'send-email', '{"to":"b@example.com","hang":true}']);
  const running = begin(['run', '--port', '0']);
  await running.saw('sent b@');
  const [address] = running.stderr.match(/http:\S+/);
  expect((await fetch(`${address}/health`)).status).toBe(200);
  const scraped = await (await fetch(`${address}/metrics`)).text();
  expect(scraped).toContain(`holdfast_deliveries_total{queue="${queue}",name="send-email",outcome="done"} 1`);
  expect(scraped).toContain(`holdfast_queue_jobs{queue="${queue}",state="running"} 1`);
  const watching = begin(['stats', '--watch', '-q', queue]);
  await expect.poll(() => watching.lines(queue).length).toBeGreaterThan(1);
  expect(watching.lines(queue)[0]).toMatch(/ 0 +1 +0 +0$/);
  // One Ctrl-C under npx.
  for (const signal of ['SIGTERM', 'SIGINT']) running.child.kill(signal);
  await sleep(300);
  await expect.poll(async () => (await fetch(`${address}/health`)).status).toBe(503);
  expect(await running.kill('SIGINT')).toMatchObject({ code: 130 });
});

test('an app can be compiled CommonJS or use path aliases, but cannot start its own worker', async () => {
  const { cwd, cli, json } = project();
  const write = (name, text) => writeFileSync(join(cwd, name), text);
  symlinkSync(root, join(cwd, 'holdfast'));
  write(
    'compiled.cjs',
    `const { createWorker, defineMessage, handle } = require('./holdfast/dist/index.js');
    const backend = require('./holdfast/dist/backends/sqlite/index.js').sqlite('jobs.db');
    exports.__esModule = true; exports.default = createWorker({ backend, handlers: [handle(defineMessage('m'), () => {})] });`,
  );
  write('tsconfig.json', '{ "compilerOptions": { "paths": { "@/*": ["./*"] } } }');
  write('aliased.ts', "export { default } from '@/compiled.cjs';");
  write(
    'eager.cjs',
    "module.exports = require('./compiled.cjs').default; module.exports.run().catch(({ message }) => console.error(message));",
  );
  for (const app of ['compiled.cjs', 'aliased.ts'])
    expect(await json(['stats', '--app', app])).toMatchObject([{ queue: 'm' }]);
  expect((await cli(['stats', '--app', 'eager.cjs'])).stderr).toContain('Remove the call to run()');
  expect(existsSync(join(cwd, 'jobs.db'))).toBe(false);
});

test('a redrive that is killed half-way loses nothing', async () => {
  const { begin, json, cwd } = project();
  const { producer, admin, work } = fixture(sqlite(join(cwd, 'jobs.db')));
  const job = jobOn({ concurrency: 100 });
  await producer.enqueueMany(job, upTo(40_000));
  const worker = await work(handle(job, (_, ctx) => ctx.fail('no')));
  await expect.poll(async () => (await admin.counts(job)).dead, { interval: 100 }).toBe(40_000);
  await worker.stop();
  const redriving = begin(['dead', 'redrive', '--url', 'jobs.db']);
  await expect.poll(async () => (await admin.counts(job)).ready, { interval: 1 }).toBeGreaterThan(0);
  await redriving.kill();
  const { redriven } = await json(['dead', 'redrive', '--url', 'jobs.db']);
  expect(redriven).toBeGreaterThan(0);
  expect(await admin.counts(job)).toMatchObject({ ready: 40_000, dead: 0 });
});

describe('output that cannot be written', () => {
  const inShell = (cwd, script) =>
    start('sh', ['-c', script.replace('holdfast', '"$0" "$1"'), process.execPath, join(root, 'dist/cli/main.js')], {
      cwd,
    }).ended;

  test.each(['stats --json --url jobs.db > /dev/full', '--help > /dev/full'])('is a failure: %s', async (args) => {
    const { cwd, json } = project();
    await json(['enqueue', 'work', '1', '--url', 'jobs.db', '-q', 'q']);
    expect(await inShell(cwd, `holdfast ${args}`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('Cannot write to standard output'),
    });
  });

  test('is no failure when the reader has only seen enough', async () => {
    const { cwd, json } = project();
    await json(['enqueue', 'work', '1', '--url', 'jobs.db', '-q', 'q']);
    expect(await inShell(cwd, '(holdfast stats --watch --url jobs.db; echo $? >&2) | head -n 1')).toMatchObject({
      stderr: '0\n',
    });
  });

  test('stops a worker gracefully, with exit code 1', async () => {
    const { begin, json, queue } = project();
    const running = begin(['run']);
    await running.saw('Working on');
    running.child.stdout.destroy();
    await json(['enqueue', 'send-email', emails('a')]);
    expect(await running.ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('Cannot write to standard output'),
    });
    expect(await json(['stats', '-q', queue])).toMatchObject([{ running: 0 }]);
  });
});

test('a purge deletes the number that it asked about, and nothing that died while it asked', async () => {
  const cwd = scratchDir();
  const { producer, admin, work } = fixture(sqlite(join(cwd, 'jobs.db')));
  const job = jobOn();
  await work(handle(job, (reason, ctx) => ctx.fail(reason)));
  await producer.enqueueMany(
    job,
    upTo(1500).map((n) => `${n}`.replace(/\d/g, (digit) => 'abcdefghij'[digit])),
  );
  await expect.poll(() => admin.counts(job)).toMatchObject({ dead: 1500 });
  const terminal = 'data:text/javascript,process.stdin.isTTY = true';
  const purge = node(['--import', terminal, join(root, 'dist/cli/main.js'), 'dead', 'purge', '--url', 'jobs.db'], {
    cwd,
    input: null,
  });
  await purge.saw('Delete 1,500 dead letters');
  await producer.enqueue(job, 'later');
  await expect.poll(() => admin.counts(job)).toMatchObject({ dead: 1501 });
  purge.child.stdin.end('y\n');
  expect(await purge.ended).toMatchObject({ code: 0, stdout: 'Deleted 1,500 dead letters\n' });
  expect(await admin.dead(job)).toMatchObject([{ reason: 'later' }]);
});

test('the official parser accepts the AsyncAPI document', async () => {
  const { cli, cwd, queue } = project();
  const { stdout } = await cli(['asyncapi']);
  const { document, diagnostics } = await new Parser().parse(stdout);
  expect(diagnostics.filter(({ severity }) => severity === 0)).toEqual([]);
  const [message] = document.channels().get(queue).messages().all();
  expect(message.payload().properties().payload.properties().to.format()).toBe('email');
  expect(
    document
      .operations()
      .all()
      .filter((operation) => operation.reply()),
  ).toHaveLength(1);
  expect(readdirSync(cwd)).toEqual([]);
});

test.each([
  [['stats', '--url', 'missing.db'], 2, 'There is no file missing.db'],
  [['stats', '--url', 'amqp://127.0.0.1:1'], 2, 'Name them with --queue'],
  [
    ['stats', '--url', 'amqp://me:hunter2@127.0.0.1:1', '-q', 'q'],
    1,
    'Cannot connect to RabbitMQ at amqp://127.0.0.1:1',
  ],
  [['stats', '--url', 'ampq://me:hunter2@127.0.0.1:1'], 2, 'starts with amqp://'],
  [['stats', '--url', APP], 1, 'not a SQLite file'],
  [['stats', '-q', 'nope'], 2, 'There is no queue nope'],
  [['stats', '--url', ''], 2, 'It is empty'],
  [['stats', '--ulr=amqp://me:hunter2@host'], 2, 'unknown option'],
  [['stats', '--app', 'amqp://me:hunter2@host'], 2, 'There is no file amqp://***@host'],
  [['stats', '--url', 'me:hunter2@host'], 2, 'but got a URL'],
  [['dead', 'purge', '--older-than', '6M', '--yes'], 2, 'a month has no fixed length'],
  [['stat'], 2, 'Did you mean stats?'],
  [['enqueue', 'nope', '1'], 2, 'It has: send-email'],
  [['enqueue', 'send-email', '{"to":1}'], 1, 'Bad payload: payload.to'],
  [['enqueue', 'send-email', '{}', '--delay', '5'], 2, 'delay must be a duration'],
  [['dead', 'show', 'nope'], 1, 'no dead letter with the id nope'],
  [['run', '--app', join(root, 'test/support/ports.ts')], 2, 'must export a worker'],
  [['run', '--app', join(root, 'LICENSE')], 1, 'Cannot load'],
])('a mistake gets a message and no stack trace: %j', async (args, code, message) => {
  const { cli, cwd } = project();
  const result = await cli(args);
  expect(result).toMatchObject({ code, stdout: '', stderr: expect.stringContaining(message) });
  expect(result.stderr).not.toMatch(/\n\s+at |hunter2/);
  expect(existsSync(join(cwd, 'jobs.db')) || existsSync(join(cwd, 'missing.db'))).toBe(false);
});
