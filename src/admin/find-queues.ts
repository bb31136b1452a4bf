// What the command and the dashboard look at.
import {
  type Admin,
  type Backend,
  createAdmin,
  type DeadGroup,
  type Definition,
  type QueueRef,
  type Schedule,
} from '../index.ts';

/** A worker, or a backend with the queues to show. Without `queues`, the backend is asked, which RabbitMQ cannot be. */
export interface Source {
  readonly backend: Backend;
  readonly queues?: readonly QueueRef[] | undefined;
  readonly definitions?: readonly Definition[] | undefined;
  readonly schedules?: readonly Schedule[] | undefined;
}

export interface FoundQueue {
  readonly name: string;
  /** The message where there is one, because that brings the codec for its payloads. */
  readonly ref: QueueRef;
  readonly backend: Backend;
  readonly admin: Admin;
  readonly schedules: readonly Schedule[];
}

function nameOf(ref: QueueRef): string {
  if (typeof ref === 'string') return ref;
  return 'kind' in ref ? ref.queue.name : ref.name;
}

/** Each queue once, even if several workers have it. */
export async function findQueues(sources: readonly Source[]): Promise<FoundQueue[]> {
  const found = new Map<string, FoundQueue>();
  const scheduled = sources.flatMap(({ backend, schedules = [] }) =>
    schedules.map((schedule) => ({ backend, schedule })),
  );
  for (const { backend, queues, definitions = [], schedules = [] } of sources) {
    const admin = createAdmin({ backend });
    for (const given of [
      ...new Set(schedules.map(({ definition }) => definition)),
      ...(queues ?? (await admin.queues())),
    ]) {
      const name = nameOf(given);
      const ref = definitions.find((definition) => definition.kind === 'message' && definition.name === name) ?? given;
      const own = scheduled.filter((one) => one.backend === backend && one.schedule.definition.queue.name === name);
      found.set(`${backend.address} ${name}`, {
        name,
        ref,
        backend,
        admin,
        schedules: own.map(({ schedule }) => schedule),
      });
    }
  }
  return [...found.values()];
}

/** As options of `redrive` or `purge`, these keep it to the dead letters that were counted in these groups. */
export function extentOf(groups: readonly DeadGroup[]): { limit: number; diedBy: Date } {
  return {
    limit: groups.reduce((sum, { count }) => sum + count, 0),
    diedBy: new Date(groups.reduce((latest, { lastDiedAt }) => Math.max(latest, +lastDiedAt), -1)),
  };
}
