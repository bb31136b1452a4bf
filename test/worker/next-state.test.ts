import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fromWire } from '../../src/formats/wire.ts';
import { nextState } from '../../src/worker/next-state.ts';

const queue = { name: 'q', maxPriority: 10, format: 'message' };
const enqueued = (priority) =>
  fromWire({ id: 'id', name: 'q', body: '1', headers: {}, priority, enqueuedAt: 0, dueAt: 0 }, 'message');
const check = (property) => fc.assert(property, { seed: 1, numRuns: 500 });

test('only retries spend attempts, a job gets maxAttempts of them, and it is never due early', () => {
  const outcome = fc.record({
    kind: fc.constantFrom('retry', 'defer', 'reschedule'),
    delay: fc.nat(5000),
    reason: fc.constant(''),
  });
  check(
    fc.property(
      fc.array(outcome, { maxLength: 30 }),
      fc.integer({ min: 1, max: 8 }),
      fc.nat(10),
      (outcomes, maxAttempts, priority) => {
        let job = enqueued(priority);
        let retries = 0;
        for (const one of outcomes) {
          const next = nextState(job, one, { now: job.dueAt, queue, maxAttempts });
          if (one.kind === 'retry') retries++;
          expect(next.to).toBe(retries === maxAttempts ? 'dead' : 'held');
          if (next.to === 'dead') return;
          const expectedPriority = { retry: priority, defer: 10, reschedule: job.priority }[one.kind];
          expect(next.job).toMatchObject({
            attempt: retries + 1,
            dueAt: job.dueAt + one.delay,
            priority: expectedPriority,
          });
          job = next.job;
        }
      },
    ),
  );
});

test('a refused job dies exactly at the end of its grace, having come back at least every 15 seconds', () => {
  check(
    fc.property(fc.nat(900_000), (rolloutGrace) => {
      const refuse = (job) =>
        nextState(job, { kind: 'refuse', cause: 'no-handler', reason: '' }, { now: job.dueAt, queue, rolloutGrace });
      let next = refuse(enqueued(0));
      for (let last = 0; next.to === 'held'; next = refuse(next.job)) {
        if (next.job.dueAt - last > 15_000) throw new Error(`It waited from ${last} to ${next.job.dueAt}`);
        last = next.job.dueAt;
      }
      expect(next).toMatchObject({ to: 'dead', job: { attempt: 1, dueAt: rolloutGrace } });
    }),
  );
});
