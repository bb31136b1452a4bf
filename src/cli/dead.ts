import { extentOf, type FoundQueue } from '../admin/find-queues.ts';
import { type DeadFilter, type DeadLetter, stringifyJson } from '../index.ts';
import { delay, parseValue } from '../util/options.ts';
import { truncate } from '../util/text.ts';
import { confirm, type JsonFlag, plural, printErr, report, table } from './output.ts';
import { loadQueues, type TargetFlags } from './target.ts';

type DeadFlags = TargetFlags & JsonFlag & Pick<DeadFilter, 'cause' | 'reason' | 'olderThan' | 'newerThan'>;

function filterOf({ job, cause, reason, olderThan, newerThan }: DeadFlags, ids: string[] = []): DeadFilter {
  return { name: job, cause, reason, olderThan, newerThan, ids: ids.length > 0 ? ids : undefined };
}

async function fromEach<T>(queues: FoundQueue[], get: (queue: FoundQueue) => Promise<T | T[]>): Promise<T[]> {
  return (await Promise.all(queues.map(get))).flat() as T[];
}

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0);

/** A body that could be decoded is in `payload` already. */
function forJson({ body, payload, ...rest }: DeadLetter): object {
  const bytes = payload === undefined || payload instanceof Uint8Array;
  return bytes ? { ...rest, bodyBase64: Buffer.from(body).toString('base64') } : { ...rest, payload };
}

export async function list(flags: DeadFlags & { limit: number; group?: boolean }): Promise<void> {
  const queues = await loadQueues(flags);
  const orNone = (headings: string[], rows: (string | number)[][]): string[] =>
    rows.length > 0 ? table(headings, rows) : ['No dead letters match'];
  if (flags.group) {
    const groups = await fromEach(queues, async ({ admin, ref, name }) =>
      (await admin.deadGroups(ref, filterOf(flags))).map((group) => ({ queue: name, ...group })),
    );
    groups.sort((a, b) => b.count - a.count);
    const rows = groups.map(({ count, queue, name, cause, reason, example }) => [
      count,
      queue,
      name,
      cause,
      truncate(reason, 200),
      example === reason ? '' : truncate(example, 80),
    ]);
    return report(flags, groups, () => orNone(['COUNT', 'QUEUE', 'JOB', 'CAUSE', 'REASON', 'FOR EXAMPLE'], rows));
  }
  const found = await fromEach(queues, ({ admin, ref }) =>
    admin.dead(ref, { ...filterOf(flags), limit: flags.limit + 1 }),
  );
  const letters = found.sort((a, b) => +a.diedAt - +b.diedAt).slice(0, flags.limit);
  const rows = letters.map(({ id, queue, name, cause, attempt, diedAt, reason }) => {
    return [id, queue, name, cause, attempt, diedAt.toISOString().replace(/\.\d+/, ''), truncate(reason, 80)];
  });
  report(flags, letters.map(forJson), () => orNone(['ID', 'QUEUE', 'JOB', 'CAUSE', 'ATTEMPT', 'DIED', 'REASON'], rows));
  if (found.length > letters.length)
    printErr(`These are the oldest ${flags.limit}. Use --limit for more, or --group for a summary`);
}

export async function show(id: string, flags: DeadFlags): Promise<void> {
  const [letter] = await fromEach(await loadQueues(flags), ({ admin, ref }) =>
    admin.dead(ref, { ids: [id], limit: 1 }),
  );
  if (!letter) throw new Error(`There is no dead letter with the id ${id}`);
  const { payload, body, stack, headers, enqueuedAt, diedAt, ...facts } = letter;
  const fields = Object.entries({ ...facts, enqueuedAt: enqueuedAt.toISOString(), diedAt: diedAt.toISOString() });
  const blocks = {
    headers: Object.entries(headers)
      .map(([name, value]) => `${name}: ${value}`)
      .join('\n'),
    payload:
      payload === undefined || payload instanceof Uint8Array ? Buffer.from(body).toString() : stringifyJson(payload, 2),
    stack,
  };
  report(flags, forJson(letter), () => [
    ...fields.flatMap(([name, value]) => (value === undefined ? [] : `${name.padEnd(14)}${value}`)),
    ...Object.entries(blocks).flatMap(([name, text]) =>
      text ? ['', name, ...text.split('\n').map((line) => `  ${line}`)] : [],
    ),
  ]);
}

export async function redrive(ids: string[], flags: DeadFlags): Promise<void> {
  const redriven = sum(
    await fromEach(await loadQueues(flags), ({ admin, ref }) => admin.redrive(ref, filterOf(flags, ids))),
  );
  report(flags, { redriven }, () => [`Sent ${plural(redriven, 'job')} again`]);
  checkFound(ids, redriven);
}

export async function purge(ids: string[], flags: DeadFlags & { yes?: boolean }): Promise<void> {
  const queues = await loadQueues(flags);
  const filter = filterOf(flags, ids);
  const filterFor = flags.yes ? () => filter : await askBeforePurge(queues, filter);
  const purged = sum(await fromEach(queues, (queue) => queue.admin.purge(queue.ref, filterFor(queue))));
  report(flags, { purged }, () => [`Deleted ${plural(purged, 'dead letter')}`]);
  checkFound(ids, purged);
}

/** Gives a filter for each queue that matches the letters that were asked about, and no others. */
async function askBeforePurge(
  queues: FoundQueue[],
  filter: DeadFilter,
): Promise<(queue: FoundQueue) => DeadFilter & { limit: number }> {
  const countedAt = Date.now();
  const counted = new Map<FoundQueue, { limit: number; diedBy: Date }>();
  for (const queue of queues) counted.set(queue, extentOf(await queue.admin.deadGroups(queue.ref, filter)));
  const count = sum([...counted.values()].map(({ limit }) => limit));
  const names = queues.map(({ name }) => name).join(', ');
  if (count > 0) await confirm(`Delete ${plural(count, 'dead letter')} of ${names} for good?`, false);
  // The letters have grown older while the question was open.
  const newerThan =
    filter.newerThan && parseValue('--newer-than', filter.newerThan, delay) + Math.max(0, Date.now() - countedAt);
  return (queue) => ({ ...filter, newerThan, limit: 0, ...counted.get(queue) });
}

function checkFound(ids: string[], found: number): void {
  const missing = new Set(ids).size - found;
  if (missing > 0) throw new Error(`${plural(missing, 'id')} matched no dead letter`);
}
