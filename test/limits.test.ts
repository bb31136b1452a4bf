import { expect, test } from 'vitest';
import { node } from './support/process.ts';

test('what passes a limit is refused under a 256 MB heap', async () => {
  const { code, stdout, stderr } = await node(['--max-old-space-size=256', 'test/fixtures/floods.mjs']).ended;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(JSON.parse(stdout)).toEqual({
    produced: Array(10).fill('limit'),
    flood: 200_000,
    dead: [
      'nested too deeply',
      'over 1000 digits',
      'over the limit of 8388608',
      'headers are too large',
      'nested too deeply',
    ].map((text) => expect.stringContaining(text)),
  });
});
