import { expect, test } from 'vitest';
import { chaos, losesNothing } from './support.ts';

test.each(['sqlite', 'zeromq'])('a short fault campaign loses nothing on %s', { timeout: 180_000 }, losesNothing);

test('the campaign fails when a job is let go before its copy is stored', async () => {
  expect(await chaos('sqlite', '--sabotage')).toMatchObject({ code: 1, stdout: expect.stringMatching(/lost [1-9]/) });
});
