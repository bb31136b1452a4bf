import { expect, test } from 'vitest';
import { node } from '../support/process.ts';
import { scratchFile } from '../support/scratch.ts';

test('what passes a limit is refused under a 256 MB heap', async () => {
  const { code, stdout, stderr } = await node(['--max-old-space-size=256', 'test/fixtures/floods.mjs']).ended;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(JSON.parse(stdout)).toEqual({
    produced: Array(10).fill('limit'),
    flood: 200_000,
    dead: [
      'over 1000 digits',
      'nested too deeply',
      'nested too deeply',
      'over the limit of 8388608',
      'headers are too large',
    ].map((text) => expect.stringContaining(text)),
  });
});

test('an enqueueMany that would not fit in the heap is refused, and one that fits is stored', async () => {
  const script = `import { createProducer, defineJob, defineQueues } from 'holdfast'; import { sqlite } from 'holdfast/sqlite';
    const backend = sqlite(process.env.FILE);
    const job = defineJob('job', { queue: defineQueues({ q: {} }).q });
    function* endless() { for (;;) yield 1; }
    for (const payloads of [Array(120_000).fill(1), Array(500_000).fill(1), endless(), Array(400).fill('ü€'.repeat(500_000))])
      console.log(await createProducer({ backend }).enqueueMany(job, payloads).then(({ length }) => length, ({ code }) => code));
    console.log((await backend.admin.counts('q')).ready);`;
  const run = node(['--max-old-space-size=256', '--input-type=module', '-e', script], { env: { FILE: scratchFile() } });
  expect(await run.ended).toMatchObject({ code: 0, stdout: '120000\nlimit\nlimit\nlimit\n120000\n' });
});
