import { detectFormat, type Format, fromWire, toWire } from '../../formats/wire.ts';
import type { Counts, DeadEntry, QueueAdmin } from '../features.ts';
import { type BrowsedMessage, Browser } from './browse.ts';
import type { ConnectionManager } from './connection-manager.ts';
import { isPaused, setPaused } from './pause.ts';
import type { Router } from './router.ts';
import type { Settings } from './settings.ts';
import { deadQueue, isQuorumQueue } from './topology.ts';

export function createQueueAdmin(
  consuming: ConnectionManager,
  browsing: ConnectionManager,
  router: Router,
  settings: Settings,
): QueueAdmin {
  return {
    async counts(queue): Promise<Counts> {
      const connection = await consuming.connectWithTimeout();
      // They are counted in the order that jobs move, so that one on its way is counted twice rather than not at all.
      const held = await router.holds.count(connection, queue);
      const ready = (await connection.check(queue))?.messageCount ?? 0;
      const dead = (await connection.check(deadQueue(queue)))?.messageCount ?? 0;
      return { ready, running: null, held, dead };
    },

    async *listDead(queue, format) {
      const connection = await browsing.connectWithTimeout();
      const dead = deadQueue(queue);
      if (!(await connection.check(dead))) return;
      const isQuorum = await isQuorumQueue(connection, dead, settings.queueType);
      for await (const page of new Browser(browsing, router, dead, queue).pages(isQuorum))
        yield page.map((letter) => toDeadEntry(letter, queue, format ?? detectFormat(letter.message)));
    },

    hasQueue: async (queue) => (await (await consuming.connectWithTimeout()).check(queue)) !== undefined,
    isPaused: async (queue) => isPaused(await consuming.connectWithTimeout(), queue),
    setPaused: async (queue, paused) => setPaused(await consuming.connectWithTimeout(), router, queue, paused),
  };
}

/** Readers take turns, so nobody else can have taken the letter. */
function toDeadEntry(letter: BrowsedMessage, queue: string, format: Format): DeadEntry {
  return {
    job: fromWire(letter.message, format),
    async remove() {
      letter.remove();
      return true;
    },
    async redrive(job) {
      await letter.move(toWire(job, queue, format));
      return true;
    },
  };
}
