import { extentOf, type FoundQueue, findQueues, type Source } from '../admin/find-queues.ts';
import { type DeadFilter, HoldfastError } from '../index.ts';
import { withTimeout } from '../util/async.ts';
import { codeOf, errorMessage } from '../util/errors.ts';
import { Cache } from './cache.ts';
import { toJobView } from './job-view.ts';
import { PAGE_SIZE, type QueueView, type Reads, type ScheduleView, type Write } from './views.ts';

const COUNT_TIMEOUT_MS = 5000;
const MAX_GROUPS = 20;

export interface Api {
  reads: { [Name in keyof Reads]: (params: URLSearchParams) => Promise<Reads[Name]> };
  writes: Record<Write, (params: URLSearchParams) => Promise<unknown>>;
}

function filterOf(params: URLSearchParams): DeadFilter & { limit?: number } {
  const [name, cause, reason] = ['name', 'cause', 'reason'].map((key) => params.get(key) ?? undefined);
  const diedBy = params.has('diedBy') ? new Date(Number(params.get('diedBy'))) : undefined;
  return {
    name,
    diedBy,
    limit: params.has('limit') ? Number(params.get('limit')) : undefined,
    cause: cause as DeadFilter['cause'],
    reason,
    ids: params.has('id') ? params.getAll('id') : undefined,
  };
}

function nullIfUnsupported(error: unknown): null {
  if (codeOf(error) === 'unsupported') return null;
  throw error;
}

export function createApi(sources: readonly Source[], hidden: ReadonlySet<string>, readOnly: boolean): Api {
  const cache = new Cache();
  const keyOf = ({ backend, name }: FoundQueue): string =>
    `${sources.findIndex((one) => one.backend === backend)}:${name}`;

  async function queueIn(params: URLSearchParams): Promise<FoundQueue> {
    const found = (await findQueues(sources)).find((queue) => keyOf(queue) === params.get('queue'));
    if (found) return found;
    throw new HoldfastError('invalid-option', 'There is no such queue');
  }

  async function viewOf(queue: FoundQueue, knownError: string | undefined): Promise<QueueView> {
    const { name, admin, backend } = queue;
    const view = { key: keyOf(queue), name, backend: backend.name, paused: false };
    if (knownError) return { ...view, error: knownError };
    const look = async (): Promise<QueueView> => ({
      ...view,
      counts: await admin.counts(name),
      paused: await admin.isPaused(name),
    });
    try {
      return await cache.get(`counts ${view.key}`, () =>
        withTimeout(COUNT_TIMEOUT_MS, look(), () => {
          throw new Error(`${backend.address} does not answer`);
        }),
      );
    } catch (error) {
      return { ...view, error: errorMessage(error) };
    }
  }

  /** Where the backend cannot list schedules, the workers' own definitions tell their next time. */
  async function schedulesOf({ admin, ref, schedules }: FoundQueue): Promise<ScheduleView[] | null> {
    const stored = await admin.schedules(ref).catch(nullIfUnsupported);
    if (stored) return stored.map(({ job, cron, timezone, nextAt }) => ({ job, cron, timezone, nextAt: +nextAt }));
    if (schedules.length === 0) return null;
    return schedules.map(({ definition, cron, timezone, nextAfter }) => ({
      job: definition.name,
      cron,
      timezone,
      nextAt: nextAfter(Date.now()),
    }));
  }

  function write(action: (queue: FoundQueue, filter: DeadFilter) => Promise<unknown>): Api['writes'][Write] {
    return async (params) => action(await queueIn(params), filterOf(params)).finally(() => cache.clear());
  }

  return {
    reads: {
      async overview() {
        const queues: QueueView[] = [];
        // One after another, so that the cache sees what each one costs. A backend that is away is asked once.
        const away = new Map<unknown, string | undefined>();
        for (const queue of await findQueues(sources)) {
          const view = await viewOf(queue, away.get(queue.backend));
          away.set(queue.backend, view.error);
          queues.push(view);
        }
        return { readOnly, queues };
      },
      async groups(params) {
        const queue = await queueIn(params);
        const groups = await cache.get(`groups ${keyOf(queue)}`, () => queue.admin.deadGroups(queue.ref));
        const { limit: total, diedBy } = extentOf(groups);
        const largest = groups.slice(0, MAX_GROUPS).map((group) => ({ ...group, lastDiedAt: +group.lastDiedAt }));
        return { largest, total, lastDiedAt: +diedBy };
      },
      async dead(params) {
        const { admin, ref } = await queueIn(params);
        const letters = await admin.dead(ref, {
          ...filterOf(params),
          limit: PAGE_SIZE,
          offset: Number(params.get('offset')),
        });
        return letters.map((letter) => {
          const { cause, reason, stack, diedAt } = letter;
          return { ...toJobView(letter, hidden), cause, reason, stack, diedAt: +diedAt };
        });
      },
      async upcoming(params) {
        const queue = await queueIn(params);
        const jobs = await queue.admin.held(queue.ref, { limit: PAGE_SIZE }).catch(nullIfUnsupported);
        const held = jobs?.map((job) => ({ ...toJobView(job, hidden), dueAt: +job.dueAt })) ?? null;
        return { held, schedules: await schedulesOf(queue) };
      },
    },
    writes: {
      redrive: write(({ admin, ref }, filter) => admin.redrive(ref, filter)),
      purge: write(({ admin, ref }, filter) => admin.purge(ref, filter)),
      pause: write(({ admin, ref }) => admin.pause(ref)),
      resume: write(({ admin, ref }) => admin.resume(ref)),
    },
  };
}
