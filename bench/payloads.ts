import { z } from 'zod';
import type { Payload, Workload } from './system.ts';

export const schema: z.ZodType<Payload, Payload> = z.looseObject({
  n: z.int(),
  to: z.email(),
  subject: z.string().max(200),
});

/** What a peer's user would write to get the checks that holdfast makes with a schema. */
export function checker({ defaults }: Workload): (payload: Payload) => Payload {
  return defaults ? (payload) => schema.parse(payload) : (payload) => payload;
}

function order(bytes: number): unknown[] {
  return Array.from({ length: Math.round(bytes / 200) }, (_, line) => ({
    sku: `ÄRT-${line}`,
    title: 'Größenverstellbarer Schreibtisch 昇降式デスク',
    price: { amount: 1999 + line, currency: 'EUR', tax: { rate: 0.19, included: true } },
    tags: ['büro', 'möbel'],
  }));
}

const SIZES = { '2KB': 2000, '64KB': 64_000, '1MB': 1_000_000 };

/** About 100 bytes of JSON, or a nested, non-ASCII order of the given size. */
export function payloadMaker({ payload }: Workload): (n: number) => Payload {
  const lines = payload && order(SIZES[payload]);
  return (n) => {
    const small = { n, to: `customer${n}@example.com`, subject: 'Your order has been shipped', locale: 'en' };
    return lines ? { ...small, lines } : small;
  };
}
