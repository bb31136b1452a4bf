import { join } from 'node:path';
import { createAdmin } from 'holdfast';
import { sqlite } from 'holdfast/sqlite';
import { expect, test } from 'vitest';
import { url, withoutBroker } from '../backends/rabbitmq/support.ts';
import { needing, PYTHON, withoutPython } from '../support/needs.ts';
import { freePort } from '../support/ports.ts';
import { node, root, start } from '../support/process.ts';
import { scratchDir, scratchFile } from '../support/scratch.ts';

const example = (file, args, options) =>
  node(['--import', join(root, 'node_modules/tsx/dist/loader.mjs'), join(root, 'examples', file), ...args], options);

async function imports(address) {
  const run = example('import/main.ts', [address]);
  expect(await run.ended).toMatchObject({ code: 0, stderr: '', stdout: expect.stringContaining('240 in all') });
  expect(run.stdout).toContain('wrote 50 orders');
  const pages = run.lines('fetched').filter((line) => line.endsWith('acme'));
  expect(pages.slice(0, 8)).toEqual([1, 2, 3, 4, 5, 6, 7, 8].map((page) => `fetched page ${page} of acme`));
}

test('the import example runs on SQLite', () => imports(scratchFile()));

needing(withoutBroker, 'the import example', () => {
  test('runs on RabbitMQ', () => imports(url));
});

needing(withoutPython('zmq'), 'the ZeroMQ example', () => {
  test("Python's job gets five deliveries across a kill, and ends as a dead letter with its bytes", async () => {
    const cwd = scratchDir();
    const port = await freePort();
    const endpoint = `tcp://127.0.0.1:${port}`;
    const first = example('zeromq-retries/worker.ts', [endpoint, '700'], { cwd });
    await start(PYTHON, ['examples/zeromq-retries/peer.py', endpoint]).ended;
    await first.saw(/count 1\n.*is stored/);
    await first.kill();
    const second = example('zeromq-retries/worker.ts', [endpoint, '700'], { cwd });
    await second.saw('dead letter');
    expect(await second.kill('SIGTERM')).toMatchObject({ code: 0 });
    expect([...first.lines('job'), ...second.lines('job')]).toEqual(
      ['absent', 1, 2, 3, 4].map((count) => `job 7, retry count ${count}`),
    );

    const backend = sqlite(join(cwd, `.holdfast/queue-tcp-127.0.0.1-${port}.db`));
    const [dead] = await createAdmin({ backend }).dead('jobs');
    await backend.close();
    expect(String(dead.body)).toBe('{"id": 7,  "price": 1.10}');
    expect(dead.headers).toEqual({ 'x-tenant': 'acme', 'x-ruststream-retry-count': '5' });
  });
});
