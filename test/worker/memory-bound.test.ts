import { sqlite } from 'holdfast/sqlite';
import { expect, test } from 'vitest';
import { fixture, jobOn } from '../support/fixture.ts';
import { node } from '../support/process.ts';
import { scratchFile } from '../support/scratch.ts';

test('a batch handler with default options works through more megabytes than its heap has', async () => {
  const path = scratchFile();
  const job = jobOn({ name: 'q', keep: 0 });
  await fixture(sqlite(path)).producer.enqueueMany(job, Array(150).fill('x'.repeat(1_000_000)));
  const script = `import { createWorker, defineJob, defineQueues, handleBatch } from 'holdfast'; import { sqlite } from 'holdfast/sqlite';
    const job = defineJob('work', { queue: defineQueues({ q: { keep: 0 } }).q });
    const run = handleBatch(job, () => new Promise((resolve) => setTimeout(resolve, 100)));
    const worker = createWorker({ backend: sqlite(process.env.FILE), handlers: [run] });
    let done = 0;
    worker.on('done', () => ++done === 150 && process.exit(0));
    await worker.start();`;
  const run = node(['--max-old-space-size=96', '--input-type=module', '-e', script], { env: { FILE: path } });
  expect(await run.ended).toMatchObject({ code: 0, stderr: '' });
});
