// One run of one system, in a process of its own. It starts more of itself where a case needs several processes.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { type Helper, handlerFor, measure, produce } from './measures.ts';
import type { Open, Place, Workload } from './system.ts';

export interface Order {
  system: string;
  workload: Workload;
  place: Place;
  role?: 'worker' | 'producer';
}

const order: Order = JSON.parse(process.argv[2] as string);
const { system, workload, place, role } = order;
process.on('disconnect', () => process.exit());

const startedAt = performance.now();
const { open }: { open: Open } = await import(`./systems/${system}.js`);
const client = await open(workload, place);

const helper: Helper = async (role, ran) => {
  const child = fork(import.meta.filename, [JSON.stringify({ ...order, role })]);
  await once(child, 'message');
  if (ran) child.on('message', (numbers: number[]) => numbers.forEach(ran));
  return { go: () => child.send('go') };
};

if (role) {
  process.send?.('ready');
  await once(process, 'message');
  const ran: number[] = [];
  setInterval(() => ran.length > 0 && process.send?.(ran.splice(0)), 10);
  await (role === 'producer' ? produce(client, workload) : client.work(handlerFor(workload, (n) => ran.push(n))));
} else {
  const sample = await measure(client, workload, helper, startedAt);
  await client.close();
  process.send?.(sample, () => process.exit());
}
