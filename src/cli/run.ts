import { findQueues } from '../admin/find-queues.ts';
import type { Worker } from '../index.ts';
import { onStopSignal } from '../util/signals.ts';
import { clearInterval, setInterval, sleep } from '../util/timers.ts';
import { outputError, outputFailed, printErr, UsageError } from './output.ts';
import { serve } from './serve.ts';
import { loadApp, type TargetFlags } from './target.ts';

/** A job on its way between two of a broker's queues is in no count, so one check is not enough. */
const EMPTY_CHECKS = 4;

export async function run(flags: TargetFlags & { untilEmpty?: boolean; port?: number; host: string }): Promise<void> {
  const stopAsked = new Promise<void>(onStopSignal).then(() => printErr('Stopping. A second signal ends it at once'));
  const workers = await loadApp(flags);
  // Nothing else holds the process if the app is on the memory backend.
  const alive = setInterval(() => {}, 60_000);
  try {
    if (flags.port !== undefined)
      printErr(`Serving /health and /metrics at ${await serveHealth(workers, flags.port, flags.host)}`);
    for (const worker of workers) await worker.start();
    printErr(`Working on ${workers.flatMap(({ queues }) => queues.map(({ name }) => name)).join(', ')}`);
    const endings = [stopAsked, outputFailed, ...(flags.untilEmpty ? [empty(workers)] : [])];
    const failure = await Promise.race(endings);
    if (failure) throw outputError(failure);
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
    clearInterval(alive);
  }
}

async function empty(workers: Worker[]): Promise<void> {
  const queues = await findQueues(workers);
  const idle = (): boolean => workers.every(({ load }) => load.busy + load.waiting === 0);
  for (let checks = 0; checks < EMPTY_CHECKS && workers.every(({ state }) => state === 'running'); await sleep(100)) {
    // A broker that is away for the moment says nothing about being empty.
    const counts = idle()
      ? await Promise.all(queues.map(({ admin, name }) => admin.counts(name))).catch(() => undefined)
      : undefined;
    if (counts?.some(({ held }) => held === null))
      throw new UsageError('--until-empty cannot see the jobs in expiring holds');
    checks =
      counts && idle() && counts.every(({ ready, running, held }) => !ready && !running && !held) ? checks + 1 : 0;
  }
}

async function serveHealth(workers: Worker[], port: number, host: string): Promise<string> {
  const registry = (await import('../telemetry/metrics.ts')).metrics(workers);
  return serve(
    async ({ url = '' }, response) => {
      const path = url.split('?')[0];
      const healthy = workers.every(({ state, backend }) => state === 'running' && backend.connected !== false);
      if (path === '/metrics')
        response.writeHead(200, { 'content-type': registry.contentType }).end(await registry.metrics());
      else if (path === '/health') response.writeHead(healthy ? 200 : 503).end(healthy ? 'ok\n' : 'not working\n');
      else response.writeHead(404).end();
    },
    port,
    host,
  );
}
