import { expect, test } from 'vitest';
import { withoutOwnBroker } from './rabbitmq/support.ts';
import { needing } from './support/needs.ts';
import { node } from './support/process.ts';

const chaos = (...args) => node(['--import', 'tsx', 'chaos/run.ts', ...args]).ended;

async function losesNothing(backend) {
  const { code, stdout, stderr } = await chaos(backend);
  console.log(stdout);
  expect({ code, stderr, stdout }).toEqual({
    code: 0,
    stderr: '',
    stdout: expect.stringContaining('lost 0, early 0, unexplained 0'),
  });
  if (process.env.CI) expect(stdout).not.toContain('Skipping');
}

test.each(['sqlite', 'zeromq'])('a short fault campaign loses nothing on %s', { timeout: 180_000 }, losesNothing);

needing(withoutOwnBroker, 'a short fault campaign', () => {
  test('loses nothing on RabbitMQ', { timeout: 240_000 }, () => losesNothing('rabbitmq'));
});

test('the campaign fails when a job is let go before its copy is stored', async () => {
  expect(await chaos('sqlite', '--sabotage')).toMatchObject({ code: 1, stdout: expect.stringMatching(/lost [1-9]/) });
});
