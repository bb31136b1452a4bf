// Finds what a command works on, from --app or --url.
import { existsSync } from 'node:fs';
import { type FoundQueue, findQueues, type Source } from '../admin/find-queues.ts';
import type { Backend, Worker } from '../index.ts';
import { printErr, UsageError } from './output.ts';

export interface TargetFlags {
  app?: string;
  url?: string;
  queue?: string[];
  job?: string;
}

const opened = new Set<Backend>();

export async function closeAll(): Promise<void> {
  await Promise.all([...opened].map((backend) => backend.close()));
}

/** A flag goes before the environment. There, an app goes before a URL, which the app itself may be reading. */
export function appOf({ app, url }: TargetFlags): string | undefined {
  if (app && url) throw new UsageError('Give --app or --url, not both');
  return url ? undefined : app || process.env.HOLDFAST_APP;
}

export async function loadApp(flags: TargetFlags): Promise<Worker[]> {
  const file = appOf(flags);
  if (!file) throw new UsageError('This needs --app FILE: a module whose default export is a worker');
  if (!existsSync(file)) throw new UsageError(`There is no file ${file}`);
  const exported = await (await import('./load-app.ts')).importApp(file);
  // A module that was compiled to CommonJS has its default export one level further in.
  const workers = [exported?.default ?? exported].flat() as Worker[];
  if (workers.length === 0 || !workers.every((worker) => worker?.backend && worker.definitions)) {
    throw new UsageError(
      `${file} must export a worker, or an array of them, by default: export default createWorker({ ... })`,
    );
  }
  for (const { backend } of workers) opened.add(backend);
  return workers;
}

export async function openUrl(flags: TargetFlags, create = false): Promise<Backend> {
  const url = flags.url ?? process.env.HOLDFAST_URL;
  if (!url) throw new UsageError('Say where the jobs are: --app FILE, or --url with a SQLite path or an AMQP URL');
  let backend: Backend;
  if (/^\s*amqps?:/i.test(url))
    backend = (await import('../backends/rabbitmq/index.ts')).rabbitmq(url.split(/,\s*(?=amqps?:)/i));
  else if (/:\/\/|@.*:\d/.test(url))
    throw new UsageError('--url takes a SQLite path, or a URL that starts with amqp:// or amqps://');
  else {
    backend = (await import('../backends/sqlite/index.ts')).sqlite(url);
    if (!create && !existsSync(url)) throw new UsageError(`There is no file ${url}`);
  }
  opened.add(backend);
  return backend;
}

export async function loadSources(flags: TargetFlags): Promise<Source[]> {
  if (appOf(flags)) return loadApp(flags);
  const backend = await openUrl(flags);
  if (backend.lookup) return [{ backend }];
  if (!flags.queue?.length)
    throw new UsageError('RabbitMQ does not list its queues. Name them with --queue, or use --app');
  for (const name of flags.queue)
    if (!(await backend.admin.hasQueue(name))) throw new UsageError(`There is no queue ${name} on ${backend.address}`);
  return [{ backend, queues: flags.queue }];
}

/** The queues named with --queue, or all of them. */
export async function loadQueues(flags: TargetFlags): Promise<FoundQueue[]> {
  const sources = await loadSources(flags);
  const jobs = sources.flatMap(({ definitions = [] }) => definitions.map(({ name }) => name));
  // Not an error: a dead letter may be there just because the app has no such job.
  if (flags.job && jobs.length > 0 && !jobs.includes(flags.job))
    printErr(`The app has no job ${flags.job}. It has: ${jobs.join(', ')}`);
  const all = await findQueues(sources);
  if (all[0] && !(await Promise.all(all.map(({ backend, name }) => backend.admin.hasQueue(name)))).includes(true))
    printErr(`None of the app's queues exists at ${all[0].backend.address} yet`);
  const unknown = flags.queue?.find((wanted) => !all.some(({ name }) => name === wanted));
  if (unknown !== undefined)
    throw new UsageError(
      `There is no queue ${unknown}. There are: ${all.map(({ name }) => name).join(', ') || 'none'}`,
    );
  return all.filter(({ name }) => flags.queue?.includes(name) ?? true);
}
