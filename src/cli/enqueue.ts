import { createReadStream, existsSync } from 'node:fs';
import { memory } from '../backends/memory/index.ts';
import {
  type Backend,
  createProducer,
  type Definition,
  defineJob,
  defineQueues,
  type EnqueueManyOptions,
  type HoldfastError,
  type Job,
  parseJson,
} from '../index.ts';
import { reasonOf } from '../support/errors.ts';
import { linesOf } from './lines.ts';
import { type JsonFlag, note, plural, report, UsageError } from './output.ts';
import { appOf, loadApp, openUrl, type TargetFlags } from './target.ts';

/** One batch is checked whole before any of it is stored, so a file up to this size loads completely or not at all. */
const BATCH_LINES = 10_000;
const BATCH_BYTES = 16 * 1024 * 1024;
const PROGRESS_EVERY = 2000;

interface EnqueueFlags extends TargetFlags, JsonFlag, Pick<EnqueueManyOptions, 'delay' | 'priority'> {
  file?: string;
  fromLine: number;
  check?: boolean;
}

type Send = (payloads: unknown[]) => Promise<string[]>;

/** A ZeroMQ worker's socket is the receiving end, so its jobs go in by way of its store. */
function entranceOf(backend: Backend): Backend {
  return 'store' in backend ? (backend.store as Backend) : backend;
}

async function findJob(name: string, flags: EnqueueFlags): Promise<{ definition: Definition; backend: Backend }> {
  if (!appOf(flags)) {
    if (flags.queue?.length !== 1)
      throw new UsageError('With --url, name one queue with --queue. With --app, the payload is also checked');
    const { queue } = defineQueues({ queue: { name: flags.queue[0] } });
    return { definition: defineJob(name, { queue }), backend: await openUrl(flags, true) };
  }
  const all = (await loadApp(flags)).flatMap(({ backend, definitions }) =>
    definitions.map((definition) => ({ definition, backend: entranceOf(backend) })),
  );
  const found = all.filter(
    ({ definition }) => definition.name === name && (flags.queue?.includes(definition.queue.name) ?? true),
  );
  if (!found[0])
    throw new UsageError(
      `The app has no job ${name}. It has: ${all.map(({ definition }) => definition.name).join(', ')}`,
    );
  if (new Set(found.map(({ definition }) => definition.queue.name)).size > 1)
    throw new UsageError(`${name} is on several queues. Choose one with --queue`);
  return found[0];
}

function parse(text: string): unknown {
  try {
    return parseJson(text, 1000);
  } catch (error) {
    throw new Error(`it is not JSON (${reasonOf(error)})`);
  }
}

export async function enqueue(name: string, json: string | undefined, flags: EnqueueFlags): Promise<void> {
  const { file = '-', delay, priority, check } = flags;
  if (json !== undefined && flags.file) throw new UsageError('Give a payload or --file, not both');
  if (json === undefined && file === '-' && process.stdin.isTTY)
    throw new UsageError('Give a JSON payload, --file, or lines on standard input');
  if (file !== '-' && !existsSync(file)) throw new UsageError(`There is no file ${file}`);
  const { definition, backend } = await findJob(name, flags);
  const send: Send = (payloads) =>
    createProducer({ backend: check ? memory() : backend }).enqueueMany(definition as Job<unknown>, payloads, {
      delay,
      priority,
    });
  // Nothing is sent, but bad options show here, and not as the fault of line 1.
  await send([]);
  const verb = check ? 'Checked' : 'Enqueued';

  if (json !== undefined) {
    const ids = await Promise.resolve(json)
      .then((text) => send([parse(text)]))
      .catch((error: HoldfastError) => {
        throw error.code && error.item === undefined
          ? error
          : new Error(`Bad payload: ${reasonOf(error.cause ?? error)}`);
      });
    return report(flags, check ? { checked: 1 } : { id: ids[0] }, () => [
      `${verb} ${name}${check ? '' : ` ${ids[0]}`}`,
    ]);
  }
  const count = await load(file === '-' ? process.stdin : createReadStream(file), send, flags);
  report(flags, { [verb.toLowerCase()]: count }, () => [`${verb} ${plural(count, 'job')}`]);
}

async function load(input: AsyncIterable<Uint8Array>, send: Send, { fromLine, check }: EnqueueFlags): Promise<number> {
  let batch = { payloads: [] as unknown[], lines: [] as number[], bytes: 0 };
  let line = 0;
  let stored = 0;
  let nextLine = fromLine;
  let toldAt = performance.now();
  let sending = false;

  const progress = (): string =>
    stored === 0
      ? 'Nothing was enqueued'
      : `${plural(stored, 'job')} before line ${nextLine} were enqueued. Go on with --from-line ${nextLine}`;
  const doubt = (): string => (sending ? `. On RabbitMQ, some of lines ${nextLine} to ${line} may be there too` : '');
  const interrupted = (): void => {
    note(`Interrupted. ${check ? '' : progress() + doubt()}`);
    process.exit(130);
  };

  const flush = async (): Promise<void> => {
    const { payloads, lines } = batch;
    batch = { payloads: [], lines: [], bytes: 0 };
    sending = true;
    await send(payloads).catch((error: HoldfastError) => {
      if (error.item === undefined) throw error;
      sending = false;
      throw new Error(`Line ${lines[error.item]}: ${reasonOf(error.cause)}`);
    });
    sending = false;
    stored += payloads.length;
    nextLine = line + 1;
    if (performance.now() - toldAt < PROGRESS_EVERY) return;
    toldAt = performance.now();
    note(`${plural(stored, 'job')} so far, up to line ${line}`);
  };

  process.once('SIGINT', interrupted).once('SIGTERM', interrupted);
  try {
    for await (const texts of linesOf(input)) {
      for (const text of texts) {
        if (++line < fromLine || text.trim() === '') continue;
        try {
          batch.payloads.push(parse(text));
        } catch (error) {
          throw new Error(`Line ${line}: ${reasonOf(error)}`);
        }
        batch.lines.push(line);
        batch.bytes += text.length;
        if (batch.lines.length >= BATCH_LINES || batch.bytes >= BATCH_BYTES) await flush();
      }
    }
    await flush();
    return stored;
  } catch (cause) {
    throw new Error(check ? reasonOf(cause) : `${reasonOf(cause)}. ${progress()}${doubt()}`, { cause });
  }
}
