import assert from 'node:assert/strict';
import { memory } from '../../backends/memory/index.ts';
import { createAdmin, createWorker, defineMessage, handle, RETRY_COUNT_HEADER, raw } from '../../index.ts';
import type { Case } from './fixture.ts';

const ID = '0b9f6c1e-52d4-4a7b-8c3e-91d2f4a6b708';

export const wireCases: Case[] = [
  {
    name: "a copy of another program's job differs only in its counters",
    async run(fixture) {
      const job = fixture.job<{ id: bigint }>({ retry: { maxAttempts: 2, backoff: 0 } });
      const seen: unknown[] = [];
      await fixture.work(
        handle(job, (payload, ctx) => {
          seen.push([payload.id, ctx.deferrals, ctx.priority]);
          ctx.retry();
        }),
      );
      const envelope = (attempt: number, added: string): string =>
        `{ "payload": {"id": 9007199254740993, "x": 1.10, "attempt": 1}, "extra": [1e400], "job_id": "${ID}",\n` +
        ` "job_type": "work", "queue": "q", "attempt":${attempt}, "enqueued_at_ms": 5 ${added}}`;
      await fixture.inject(job, envelope(1, ''));
      const [dead] = await fixture.dead(job);
      assert.deepEqual(seen, [
        [9007199254740993n, 0, 0],
        [9007199254740993n, 0, 0],
      ]);
      assert.equal(Buffer.from(dead.body).toString(), envelope(2, ',"deferrals":0,"priority":0'));
      assert.equal(dead.id, ID);
    },
  },
  {
    name: 'a message counts its attempts in a header, and keeps its bytes and other headers',
    async run(fixture) {
      const message = defineMessage(`${fixture.prefix}.bytes`, { codec: raw, retry: { maxAttempts: 3, backoff: 20 } });
      const seen: unknown[] = [];
      await fixture.work(
        handle(message, (bytes, ctx) => {
          seen.push([[...bytes], ctx.attempt, ctx.headers]);
          bytes.fill(9);
          ctx.retry();
        }),
      );
      await fixture.producer.enqueue(message, Uint8Array.of(0, 255), { headers: { a: 'b' } });
      const [dead] = await fixture.dead(message);
      const counted = (count: string): unknown => ({ a: 'b', [RETRY_COUNT_HEADER]: count });
      assert.deepEqual(seen, [
        [[0, 255], 1, { a: 'b' }],
        [[0, 255], 2, counted('1')],
        [[0, 255], 3, counted('2')],
      ]);
      assert.deepEqual([[...dead.body], dead.attempt, dead.headers], [[0, 255], 3, counted('3')]);
    },
  },
  {
    name: 'a large payload and an empty one arrive whole, also as copies',
    async run(fixture) {
      const message = defineMessage(`${fixture.prefix}.sizes`, { codec: raw });
      const large = Buffer.alloc(3_000_000, 'a long payload');
      const arrived: Uint8Array[] = [];
      await fixture.work(
        handle(message, (bytes, ctx) => (ctx.attempt === 1 ? ctx.retryAfter(0) : arrived.push(bytes))),
      );
      await fixture.producer.enqueueMany(message, [large, Buffer.alloc(0)]);
      await fixture.until(() => arrived.map(({ length }) => length).sort(), [0, large.length]);
      assert.ok(arrived.some((bytes) => large.equals(bytes)));
    },
  },
  {
    name: 'the retry slot marks a redelivery through its transform',
    async run(fixture) {
      const message = defineMessage(`${fixture.prefix}.marked`);
      const marks: unknown[] = [];
      await fixture.work(
        handle(message, (_, ctx) => marks.push(ctx.headers['x-after']) < 3 && ctx.retryAfter(0), {
          outRetry: {
            transform(copy, delivery) {
              copy.headers['x-after'] = `attempt ${delivery.attempt}`;
            },
          },
        }),
      );
      await fixture.producer.enqueue(message, null);
      await fixture.until(() => marks, [undefined, 'attempt 1', 'attempt 2']);
    },
  },
  {
    name: 'the retry slot sends a copy to another backend when it is due, and the cap holds there',
    async run(fixture) {
      const retry = { maxAttempts: 2, backoff: 100 };
      const first = defineMessage(`${fixture.prefix}.first`, { retry });
      const second = defineMessage('second', { retry });
      const backend = memory();
      const times: number[] = [];
      const fail = (): never => {
        times.push(Date.now());
        throw new Error('no');
      };
      const other = createWorker({ backend, handlers: [handle(second, fail)], logger: false });
      await other.start();
      await fixture.work(handle(first, fail, { outRetry: { backend, to: second } }));
      await fixture.producer.enqueue(first, 'hello');
      const dead = async (): Promise<unknown> =>
        (await createAdmin({ backend }).dead(second)).map(({ payload, headers }) => [payload, headers]);
      await fixture.until(dead, [['hello', { [RETRY_COUNT_HEADER]: '2' }]]).finally(() => other.stop());
      assert.ok(times.length === 2 && Number(times[1]) - Number(times[0]) >= 100);
      await fixture.counts(first, {});
    },
  },
  {
    name: 'dead letters can go to another queue',
    needs: ['named-queues'],
    async run(fixture) {
      const work = defineMessage(`${fixture.prefix}.work`);
      const graveyard = defineMessage(`${fixture.prefix}.graveyard`);
      await fixture.work(handle(work, (_, ctx) => ctx.fail('refused'), { deadLetter: { to: graveyard } }));
      await fixture.producer.enqueue(work, 'hello');
      await fixture.counts(graveyard, { ready: 1 });
      const seen: unknown[] = [];
      await fixture.work(
        handle(graveyard, (payload, { headers }) =>
          seen.push(payload, headers['x-death-reason'], headers['x-original-queue']),
        ),
      );
      await fixture.until(() => seen, ['hello', 'refused', work.name]);
      await fixture.counts(work, {});
    },
  },
  {
    name: 'dead letters that would feed back into their own queue are refused at start-up',
    async run(fixture) {
      const job = fixture.job();
      await assert.rejects(fixture.work(handle(job, () => {}, { deadLetter: { to: job.queue } })), /would feed back/);
    },
  },
  {
    name: "deadLetter 'drop' discards with a warning that names the subscription",
    async run(fixture) {
      const job = fixture.job();
      const warnings: string[] = [];
      const logger = { info() {}, error() {}, warn: (_: unknown, line: string) => void warnings.push(line) };
      await fixture.work(
        handle(job, (_, ctx) => ctx.fail('no'), { deadLetter: 'drop' }),
        { logger },
      );
      await fixture.producer.enqueue(job, 1);
      await fixture.until(
        () => warnings.map((line) => line.includes(job.queue.name) && line.includes('dropped')),
        [true],
      );
      await fixture.counts(job, {});
    },
  },
];
