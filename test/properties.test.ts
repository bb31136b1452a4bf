import { setTimeout as sleep } from 'node:timers/promises';
import { encode } from '@msgpack/msgpack';
import fc from 'fast-check';
import { defineMessage, handle, parseJson, RETRY_COUNT_HEADER, stringifyJson } from 'holdfast';
import { memory } from 'holdfast/memory';
import { msgpack } from 'holdfast/msgpack';
import { sqlite } from 'holdfast/sqlite';
import { describe, expect, test } from 'vitest';
import { BinaryDelayQueues } from '../src/backends/rabbitmq/binary-delay-queues.ts';
import { readFrames, writeHeaderFrame } from '../src/backends/zeromq/frames.ts';
import { linesOf } from '../src/cli/lines.ts';
import { setMembers } from '../src/formats/json-text.ts';
import { fromWire } from '../src/formats/wire.ts';
import { fixture, jobOn } from './support/fixture.ts';
import { harness } from './support/harness.ts';
import { scratchFile } from './support/scratch.ts';

const LIMITS = { depth: 64, payloadBytes: 1_000_000 };

const check = (property, numRuns = 1000) => fc.assert(property, { seed: 1, numRuns });

test('any sequence of operations gives the same results on memory and on SQLite', async () => {
  const key = fc.constantFrom('a', 'b');
  const options = fc.oneof(
    fc.record({ priority: fc.nat(3), delay: fc.constantFrom(0, 0, 3_600_000) }),
    fc.record({ unique: key }),
    fc.record({ debounce: fc.record({ key, wait: fc.constantFrom(0, 3_600_000) }) }),
  );
  const operation = fc.oneof(
    {
      weight: 5,
      arbitrary: fc.tuple(
        fc.constant('enqueue'),
        fc.constantFrom('done', 'fail', 'retry', 'defer', 'hold', 'drop'),
        options,
      ),
    },
    fc.tuple(fc.constantFrom('cancel', 'runNow', 'redrive', 'purge'), fc.nat(8)),
    fc.tuple(fc.constant('work')),
  );

  async function play(backend, operations) {
    const { producer, admin, work } = fixture(backend);
    const job = jobOn({ concurrency: 1, prefetch: 1, retry: { maxAttempts: 2, backoff: 0 } });
    const ids = [];
    const log = [];
    const handler = handle(job, async ({ n, fate }, ctx) => {
      // SQLite serves the jobs that become ready in one millisecond in the order of their enqueue.
      await sleep(2);
      log.push([n, ctx.attempt, ctx.deferrals, ctx.priority]);
      if (fate === 'defer' || fate === 'hold') return ctx.deferrals === 0 && ctx.defer(fate === 'hold' ? '1h' : 0);
      return fate !== 'done' && ctx[fate]('as planned');
    });
    for (const [name, argument, settings] of operations) {
      const id = ids[argument] ?? 'none';
      if (name === 'enqueue')
        log.push(
          ids.indexOf(ids[ids.push(await producer.enqueue(job, { n: ids.length, fate: argument }, settings)) - 1]),
        );
      else if (name === 'redrive' || name === 'purge') log.push(await admin[name](job, { ids: [id] }));
      else if (name !== 'work') log.push(await sleep(2).then(() => admin[name](job, id)));
      else {
        const worker = await work(handler);
        await expect.poll(() => admin.counts(job), { interval: 1 }).toMatchObject({ ready: 0, running: 0 });
        await worker.stop();
      }
      const payloads = (jobs) => jobs.map(({ payload }) => payload.n);
      log.push(await admin.counts(job), payloads(await admin.dead(job)), payloads(await admin.held(job)));
    }
    await backend.close();
    return log;
  }

  await check(
    fc.asyncProperty(fc.array(operation, { minLength: 5, maxLength: 30, size: 'max' }), async (operations) => {
      expect(await play(sqlite(scratchFile()), operations)).toEqual(await play(memory(), operations));
    }),
    80,
  );
});

describe('any bytes give a delivery or a dead letter', () => {
  async function everyOneEnds(definition, messages) {
    const t = harness(handle(definition, (_, ctx) => ctx.retry(), { retry: { maxAttempts: 2, backoff: 0 } }));
    const problems = [];
    t.worker.on('problem', (problem) => problems.push(problem));
    const base = { name: definition.name, headers: {}, priority: 0, enqueuedAt: 1, dueAt: 1 };
    await t.backend.enqueue(
      definition.queue,
      messages.map((message, n) => fromWire({ ...base, id: `${n}`, ...message }, definition.queue.format)),
    );
    await t.drain();
    expect([t.dead.length, (await t.admin.dead(definition, { limit: Infinity })).length, problems]).toEqual([
      messages.length,
      messages.length,
      [],
    ]);
    expect(await t.admin.redrive(definition)).toBe(messages.length);
    return new Set(t.dead.map(({ cause }) => cause));
  }

  const sample = (arbitrary) => fc.sample(arbitrary, { seed: 1, numRuns: 3000 });
  const damaged = (bytes) =>
    fc
      .array(
        fc.tuple(
          fc.nat(bytes.length),
          fc.nat(3),
          fc.oneof(fc.uint8Array({ maxLength: 2 }), fc.constantFrom(...'"\\{}[],:-.e9 ').map(Buffer.from)),
        ),
        { maxLength: 2 },
      )
      .map((edits) =>
        Buffer.from(edits.reduce((all, [at, cut, added]) => all.toSpliced(at, cut, ...added), [...bytes])),
      );

  test('as an envelope', async () => {
    const sound = {
      job_id: 'id',
      job_type: 'work',
      queue: 'q',
      attempt: 1,
      enqueued_at_ms: 1,
      deferrals: 0,
      priority: 0,
      payload: { a: ['"', 2 ** 60] },
    };
    const odd = fc.tuple(
      fc.constantFrom(...Object.keys(sound), 'base_priority', 'correlation_id'),
      fc.oneof(fc.jsonValue(), fc.maxSafeNat()),
    );
    const bodies = fc.oneof(
      fc.uint8Array(),
      fc.json(),
      damaged(Buffer.from(JSON.stringify(sound))),
      odd.map(([key, value]) => JSON.stringify({ ...sound, [key]: value })),
    );
    expect(await everyOneEnds(jobOn(), sample(fc.record({ body: bodies })))).toEqual(
      new Set(['decode', 'no-handler', 'exhausted']),
    );
  });

  test('as MessagePack with any retry count', async () => {
    const body = fc.oneof(
      fc.uint8Array(),
      damaged(encode({ a: [1, 'two', { b: new Date(0) }, 2 ** 40, new Uint8Array(3)] })),
    );
    const headers = fc.record({
      [RETRY_COUNT_HEADER]: fc.oneof(fc.string(), fc.bigInt().map(String), fc.double().map(String)),
    });
    const causes = await everyOneEnds(defineMessage('m', { codec: msgpack }), sample(fc.record({ body, headers })));
    expect(causes).toEqual(new Set(['decode', 'exhausted']));
  });

  test('as ZeroMQ frames, whose headers can then be sent on unchanged', () => {
    const frame = fc.oneof(
      fc.uint8Array().map(Buffer.from),
      damaged(Buffer.from('A: 1\r\n\nb : x:y')),
      fc.string({ unit: fc.constantFrom(...'a: \r\n') }).map(Buffer.from),
    );
    check(
      fc.property(fc.array(frame, { minLength: 1, maxLength: 4 }), (frames) => {
        const { headers, body, malformed } = readFrames(frames);
        expect(body).toEqual(malformed ? Buffer.concat(frames) : frames.at(-1));
        expect(readFrames(['', writeHeaderFrame(headers), ''].map(Buffer.from)).headers).toEqual(headers);
      }),
      5000,
    );
  });
});

test('setMembers changes the named members of any JSON object, and nothing else', () => {
  const object = fc.dictionary(fc.oneof(fc.string(), fc.constantFrom('attempt', 'a"\\')), fc.jsonValue(), {
    minKeys: 1,
  });
  check(
    fc.property(object, fc.nat(2), (value, indent) => {
      const text = JSON.stringify(value, null, indent);
      expect(JSON.parse(setMembers(text, new Map([['attempt', '7']])))).toEqual({ ...JSON.parse(text), attempt: 7 });
      expect(setMembers(text, new Map())).toBe(text);
    }),
  );
});

test('numbers and large integers come back from JSON and MessagePack as they were', () => {
  const large = fc.oneof(
    fc.bigInt({ min: 2n ** 53n, max: 2n ** 64n - 1n }),
    fc.bigInt({ min: -(2n ** 63n), max: -(2n ** 53n) }),
  );
  const leaf = fc.oneof(
    large,
    fc.maxSafeInteger(),
    fc.double({ noNaN: true, noDefaultInfinity: true }).map((n) => n + 0),
    fc.string(),
    large.map(String),
  );
  check(
    fc.property(fc.array(fc.oneof(leaf, fc.array(leaf)), { size: 'medium' }), (value) => {
      expect(parseJson(stringifyJson(value))).toEqual(value);
      expect(msgpack.decode(msgpack.encode(value, LIMITS), LIMITS)).toEqual(value);
    }),
    300,
  );
});

test('the levels of the ladder add up to the delay, rounded up', () => {
  check(
    fc.property(
      fc.oneof(fc.integer({ min: 1, max: 10_000 }), fc.integer({ min: 1, max: 3650 * 86_400_000 })),
      (delay) => {
        const { routingKey, name } = new BinaryDelayQueues().route('q', delay, 3);
        const ttls = routingKey.split('.').map((bit, level) => bit * 125 * 2 ** level);
        expect([ttls.reduce((a, b) => a + b), name]).toEqual([
          Math.ceil(delay / 125) * 125,
          `q.hold.p3.${ttls.at(-1)}`,
        ]);
      },
    ),
  );
});

test('lines are the same wherever the input is cut into chunks', async () => {
  const text = fc.string({ unit: fc.constantFrom('a', 'ü', '🌍', '\n', '\r\n', '\r') });
  await check(
    fc.asyncProperty(text, fc.nat(40), async (input, at) => {
      const bytes = Buffer.from(`\ufeff${input}x`);
      const lines = [];
      for await (const some of linesOf([bytes.subarray(0, at), bytes.subarray(at)])) lines.push(...some);
      expect(lines).toEqual(`${input}x`.split(/\r\n|\r|\n/));
    }),
  );
});
