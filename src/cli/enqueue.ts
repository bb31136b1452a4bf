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
} from '../index.ts';
import { codeOf, errorMessage } from '../util/errors.ts';
import { checkAll, load, parse, type Send } from './enqueue-file.ts';
import { type JsonFlag, plural, printErr, report, UsageError } from './output.ts';
import { appOf, loadApp, openUrl, type TargetFlags } from './target.ts';

interface EnqueueFlags extends TargetFlags, JsonFlag, Pick<EnqueueManyOptions, 'delay' | 'priority'> {
  file?: string;
  fromLine: number;
  check?: boolean;
}

/** A ZeroMQ worker's socket is the receiving end, so its jobs go in by way of its store. */
function enqueueTarget(backend: Backend): Backend {
  return 'store' in backend ? (backend.store as Backend) : backend;
}

async function findJob(name: string, flags: EnqueueFlags): Promise<{ definition: Definition; backend: Backend }> {
  if (!appOf(flags)) {
    if (flags.queue?.length !== 1)
      throw new UsageError('With --url, name one queue with --queue. With --app, the payload is also checked');
    const { queue } = defineQueues({ queue: { name: flags.queue[0] } });
    const backend = await openUrl(flags, true);
    if (!(await backend.admin.hasQueue(queue.name)))
      printErr(`There is no queue ${queue.name} yet, so no worker has read from it`);
    else if (!flags.check) {
      await backend.declare(queue).catch((cause: unknown) => {
        if (!backend.topology || codeOf(cause) !== 'storage') throw cause;
        throw new UsageError(`${queue.name} has other settings than the defaults that --url assumes. Use --app`, {
          cause,
        });
      });
    }
    return { definition: defineJob(name, { queue }), backend };
  }
  const all = (await loadApp(flags)).flatMap(({ backend, definitions }) =>
    definitions.map((definition) => ({ definition, backend: enqueueTarget(backend) })),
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

export async function enqueue(name: string, json: string | undefined, flags: EnqueueFlags): Promise<void> {
  const { file = '-', delay, priority, check } = flags;
  if (json !== undefined && flags.file) throw new UsageError('Give a payload or --file, not both');
  if (json === undefined && file === '-' && process.stdin.isTTY)
    throw new UsageError('Give a JSON payload, --file, or lines on standard input');
  if (file !== '-' && !existsSync(file)) throw new UsageError(`There is no file ${file}`);
  if (json !== undefined && existsSync(json)) throw new UsageError(`To load the file ${json}, put --file before it`);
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
          : new Error(`Bad payload: ${errorMessage(error.cause ?? error)}`);
      });
    return report(flags, check ? { checked: 1 } : { id: ids[0] }, () => [
      `${verb} ${name}${check ? '' : ` ${ids[0]}`}`,
    ]);
  }
  const count = await (check ? checkAll : load)(
    file === '-' ? process.stdin : createReadStream(file),
    send,
    flags.fromLine,
  );
  if (count === 0) printErr('The input has no lines. For a job without a payload, give null');
  report(flags, { [verb.toLowerCase()]: count }, () => [`${verb} ${plural(count, 'job')}`]);
}
