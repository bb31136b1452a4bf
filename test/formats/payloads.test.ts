import { runInNewContext } from 'node:vm';
import { createProducer, defineMessage, handle, raw } from 'holdfast';
import { memory } from 'holdfast/memory';
import { msgpack } from 'holdfast/msgpack';
import * as v from 'valibot';
import { describe, expect, test } from 'vitest';
import { z } from 'zod';
import { fixture, jobOn } from '../support/fixture.ts';

const LIMITS = { depth: 64, payloadBytes: 1_000_000 };

async function roundTrip(definition, payload) {
  const { producer, work } = fixture(memory());
  await producer.enqueue(definition, payload);
  return new Promise((resolve) => work(handle(definition, resolve)));
}

function nest(depth) {
  return depth === 0 ? 1 : [nest(depth - 1)];
}

const cycle = { list: [] };
cycle.list.push(cycle);

describe('a payload that would not arrive as it was sent is refused with its path', () => {
  test.each(
    [
      [new Date(), 'payload.a[1] is an instance of Date'],
      [new Map(), 'payload.a[1] is an instance of Map'],
      [new Set(), 'payload.a[1] is an instance of Set'],
      [Buffer.alloc(1), 'payload.a[1] is an instance of Buffer'],
      [new (class Money {})(), 'payload.a[1] is an instance of Money'],
      [Number.NaN, 'payload.a[1] is NaN'],
      [-Infinity, 'payload.a[1] is -Infinity'],
      [undefined, 'payload.a[1] is undefined'],
      [5n, 'payload.a[1] is a bigint'],
      [Symbol('s'), 'payload.a[1] is a symbol'],
      [{ toJSON: () => 1 }, 'payload.a[1].toJSON is a function'],
      [cycle, 'payload.a[1].list[0] is a cycle'],
      [nest(63), 'nested over 64 levels deep'],
      ['x'.repeat(9 << 20), 'over the limit of 8388608'],
    ].map(([value, message]) => ({ value, message })),
  )('$message', async ({ value, message }) => {
    const { producer, admin } = fixture(memory());
    const job = jobOn();
    await expect(producer.enqueue(job, { a: [0, value] })).rejects.toThrow(message);
    await expect(producer.enqueueMany(job, [1, { a: [0, value] }, 3])).rejects.toThrow('work (item 1)');
    expect(await admin.counts(job)).toMatchObject({ ready: 0 });
  });

  test('a Date that its schema does not bring back', async () => {
    for (const at of [z.date(), z.any()]) {
      await expect(roundTrip(jobOn({}, { schema: z.object({ at }) }), { at: new Date() })).rejects.toThrow(
        /payload\.at is .* z\.coerce\.date/,
      );
    }
  });

  test('a mismatch with a zod or a valibot schema', async () => {
    for (const schema of [
      z.object({ to: z.array(z.email()) }),
      v.object({ to: v.array(v.pipe(v.string(), v.email())) }),
    ]) {
      await expect(roundTrip(jobOn({}, { schema }), { to: ['nobody'] })).rejects.toMatchObject({
        code: 'invalid-payload',
        message: expect.stringContaining('Cannot enqueue work: payload.to[0]: Invalid email'),
      });
    }
  });
});

describe('a payload arrives as its type says', () => {
  test.each(
    [
      null,
      '\ud800 is half a character',
      nest(64),
      { big: 2n ** 64n, negative: -9007199254740993n, double: 1.2345678901234567e20, text: '12345678901234567890' },
      JSON.parse('{"__proto__":{"polluted":true},"id":1e19}'),
    ].map((payload) => ({ payload })),
  )('case %#', async ({ payload }) => {
    expect(await roundTrip(jobOn(), payload)).toEqual(payload);
    expect(await roundTrip(defineMessage('m'), payload)).toEqual(payload);
  });

  test('from another realm, and with an optional property left undefined', async () => {
    expect(await roundTrip(jobOn(), runInNewContext('({ list: [1], gone: undefined })'))).toStrictEqual({ list: [1] });
  });

  test('Dates and bigints through a coercing schema, with a transform applied once', async () => {
    const schema = z.object({
      at: z.coerce.date(),
      id: z.coerce.bigint(),
      n: z.number().transform(async (n) => n + 1),
    });
    const at = new Date();
    expect(await roundTrip(jobOn({}, { schema }), { at, id: 5n, n: 1 })).toEqual({ at, id: 5n, n: 2 });
  });

  test('in MessagePack, which carries more than JSON', async () => {
    const message = defineMessage('m', { codec: msgpack });
    const payload = {
      at: new Date(),
      bytes: Buffer.of(1),
      nan: Number.NaN,
      ms: 1767225600000,
      big: 2n ** 63n,
      list: [{ a: null }],
    };
    expect(await roundTrip(message, payload)).toEqual(payload);
    await expect(roundTrip(message, { set: new Set() })).rejects.toThrow('payload.set is an instance of Set');
    expect([...msgpack.encode(2 ** 40, LIMITS)]).toEqual([0xcf, 0, 0, 1, 0, 0, 0, 0, 0]);
  });

  test('or is refused, where MessagePack would change its text', async () => {
    const message = defineMessage('m', { codec: msgpack });
    const kept = { short: '\ufeffa', inner: `a\ufeff${'b'.repeat(300)}`, emoji: '😀'.repeat(100), constructor: 1 };
    expect(await roundTrip(message, kept)).toEqual(kept);
    const refused = [
      [{ text: `\ufeff${'a'.repeat(300)}` }, 'payload.text starts with a byte order mark'],
      [{ list: ['😀'.repeat(40).slice(1)] }, 'half of a surrogate pair'],
      [{ ['😀'.slice(1)]: 1 }, 'half of a surrogate pair'],
      [JSON.parse('{"a":{"__proto__":1}}'), 'is the key __proto__'],
    ];
    for (const [payload, cause] of refused) await expect(roundTrip(message, payload)).rejects.toThrow(cause);
  });

  test('as it was at the call, whatever the sender changes afterwards', async () => {
    const bytes = Buffer.of(1);
    const arriving = roundTrip(defineMessage('m', { codec: raw }), bytes);
    bytes.fill(2);
    expect([...(await arriving)]).toEqual([1]);
  });
});

test("a payload that fails the worker's schema is a dead letter with its bytes", async () => {
  const { producer, admin, work } = fixture(memory());
  await producer.enqueue(defineMessage('m'), { n: 'one' });
  await work(handle(defineMessage('m', { schema: z.object({ n: z.number() }) }), () => {}));
  await expect
    .poll(() => admin.dead('m'))
    .toMatchObject([
      { cause: 'decode', reason: expect.stringContaining('payload.n'), body: Buffer.from('{"n":"one"}') },
    ]);
});

test('calls beyond the pending limit are refused, and accepted again when the backend catches up', async () => {
  const producer = createProducer({ backend: memory(), limits: { pendingJobs: 2 } });
  const job = jobOn();
  const results = await Promise.allSettled([1, 2, 3].map((n) => producer.enqueue(job, n)));
  expect(results.map(({ reason }) => reason?.code)).toEqual([undefined, undefined, 'limit']);
  await expect(producer.enqueue(job, 4)).resolves.toMatch(/^[0-9a-f-]{36}$/);
});
