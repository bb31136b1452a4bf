// Compiled, never run. Each line under an expect-error must fail to compile.
import {
  createProducer,
  defineJob,
  defineMessage,
  defineQueues,
  handle,
  handleBatch,
  raw,
  schedule,
  unchecked,
} from 'holdfast';
import { memory } from 'holdfast/memory';
import * as v from 'valibot';
import { expectTypeOf } from 'vitest';
import { z } from 'zod';

const queues = defineQueues({ emails: { concurrency: 10 }, images: { name: 'img' } }, { prefix: 'shop' });
const others = defineQueues({ emails: {} }, { prefix: 'blog' });
expectTypeOf(queues.images.name).toEqualTypeOf<'shop.img'>();
// @ts-expect-error: an unknown option
defineQueues({ emails: { concurrency: 1, concurency: 10 } });
// @ts-expect-error: a duration needs a unit
defineQueues({ emails: { timeout: '1200' } });

const schema = z.object({ to: z.string(), size: z.string().transform(Number), copies: z.number().default(1) });
const email = defineJob('email', { queue: queues.emails, schema });
const resize = defineJob('resize', { queue: queues.images, schema: v.object({ width: v.number() }) });
const trusted = defineJob('trusted', { queue: queues.images, schema: unchecked<{ id: number }>() });
const loose = defineJob('loose', { queue: queues.images });
const foreign = defineJob('email', { queue: others.emails, schema });
const bytes = defineMessage('bytes', { codec: raw });
const add = defineMessage('add', { schema: z.array(z.number()), reply: z.object({ sum: z.number() }) });

const producer = createProducer({ backend: memory(), queues });
const payload = { to: 'a', size: '1' };
producer.enqueue(email, payload, { delay: '5m' });
producer.enqueue(resize, { width: 1 });
producer.enqueue(bytes, new Uint8Array());
createProducer({ backend: memory() }).enqueue(foreign, payload);
// @ts-expect-error: a job from another queue set
producer.enqueue(foreign, payload);
// @ts-expect-error: a missing field
producer.enqueue(email, { to: 'a' });
// @ts-expect-error: the schema's output in place of its input
producer.enqueue(email, { to: 'a', size: 1 });
// @ts-expect-error: another job's payload
producer.enqueueMany(email, [{ width: 1 }]);
// @ts-expect-error: a wrong type, without a validating schema
producer.defer(trusted, { id: '1' }, '1s');
// @ts-expect-error: text for a codec of bytes
producer.enqueue(bytes, 'text');
// @ts-expect-error: a wrong payload in a schedule
schedule(resize, '* * * * *', { width: '1' });

handle(email, (got) => expectTypeOf(got).toEqualTypeOf<{ to: string; size: number; copies: number }>());
handle(loose, (got) => expectTypeOf(got).toBeUnknown());
handle(resize, (_, ctx) => ctx.defer('1s'), {
  key: ({ width }) => `${width}`,
  retry: ({ width }) => ({ maxAttempts: width }),
});
handleBatch(resize, (items) => expectTypeOf(items[0]?.payload.width).toEqualTypeOf<number | undefined>());
// @ts-expect-error: a handler for another payload
handle(resize, (got: { to: string }) => got);
handle(resize, (_, ctx) => {
  // @ts-expect-error: headers are read-only
  ctx.headers.a = 'b';
});

const report = defineJob('report', { queue: email.queue, result: z.object({ at: z.coerce.date<string>() }) });
expectTypeOf(producer.result(report, 'id')).resolves.toEqualTypeOf<{ at: Date }>();
expectTypeOf(producer.result(email, 'id')).resolves.toBeUnknown();
handle(report, async (_, ctx) => (ctx.isLastAttempt ? ctx.fail('no') : { at: '2030-01-01' }));
const status = z.object({
  status: z.enum(['sent', 'skipped']),
  ok: z.literal(true),
  at: z.tuple([z.number(), z.string()]),
  tags: z.array(z.string()),
});
const literal = defineJob('literal', { queue: email.queue, result: status });
handle(literal, async () => ({ status: 'sent', ok: true, at: [1, 'a'], tags: ['x'] }));
handle(literal, () => ({ status: 'skipped', ok: true, at: [1, 'a'], tags: [] }));
// @ts-expect-error: a value that is not in the enum
handle(literal, async () => ({ status: 'lost', ok: true, at: [1, 'a'], tags: [] }));
// @ts-expect-error: a wrong result
handle(report, () => ({ at: 1 }));
// @ts-expect-error: no result
handle(report, () => {});

expectTypeOf(producer.request(add, [1])).resolves.toEqualTypeOf<{ sum: number }>();
handle(add, async (numbers, ctx) => (numbers.length > 0 ? { sum: 1 } : ctx.fail('empty')));
// @ts-expect-error: a wrong reply
handle(add, () => ({ sum: 'one' }));
// @ts-expect-error: a payload type alone, which would leave the reply unchecked
handle<number[]>(add, () => 'wrong');
// @ts-expect-error: no reply
handle(add, () => {});
// @ts-expect-error: a message without a reply cannot be requested
producer.request(bytes, new Uint8Array());
