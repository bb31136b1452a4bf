import { performance } from 'node:perf_hooks';
import { sleep } from '../util/timers.ts';
import { type JsonFlag, outputFailed, report, table } from './output.ts';
import { loadQueues, type TargetFlags } from './target.ts';

export async function stats(flags: TargetFlags & JsonFlag & { watch?: boolean }): Promise<void> {
  const queues = await loadQueues(flags);
  let watching = flags.watch;
  void outputFailed.then(() => {
    watching = false;
  });
  do {
    const start = performance.now();
    const rows = await Promise.all(
      queues.map(async ({ name, admin }) => ({
        queue: name,
        ...(await admin.counts(name)),
        paused: await admin.isPaused(name),
      })),
    );
    if (flags.watch && !flags.json) console.clear();
    report(flags, rows, () =>
      table(
        ['QUEUE', 'READY', 'RUNNING', 'HELD', 'DEAD', ''],
        rows.map(({ queue, ready, running, held, dead, paused }) => [
          queue,
          ready,
          running,
          held,
          dead,
          paused ? 'paused' : '',
        ]),
      ),
    );
    // Counting a very long queue takes time that the workers need more.
    if (flags.watch) await sleep(Math.max(1000, (performance.now() - start) * 20));
  } while (watching);
}

export async function setPaused(queue: string[], flags: TargetFlags & JsonFlag, paused: boolean): Promise<void> {
  const queues = await loadQueues({ ...flags, queue });
  for (const { admin, ref } of queues) await (paused ? admin.pause(ref) : admin.resume(ref));
  report(
    flags,
    queues.map(({ name }) => ({ queue: name, paused })),
    () => queues.map(({ name }) => `${paused ? 'Paused' : 'Resumed'} ${name}`),
  );
}
