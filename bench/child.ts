// One run of one system, in a process of its own. It starts more of itself where a case needs several processes.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { handlerFor, now, produce } from './load.ts';
import { measure, type Role, type Run } from './measures.ts';
import type { Environment, Open, Workload } from './system.ts';
import { visit } from './web.ts';

export interface RunConfig {
  system: string;
  workload: Workload;
  place: Environment;
  role?: Role;
}

const config: RunConfig = JSON.parse(process.argv[2] as string);
const { system, workload, place, role } = config;
process.on('disconnect', () => process.exit());

const startedAt = now();
const { open }: { open: Open } = await import(`./systems/${system}.js`);
const client = await open(workload, place);
const openedIn = now() - startedAt;

const helper: Run['helper'] = async (role, ran) => {
  const child = fork(import.meta.filename, [JSON.stringify({ ...config, role })]);
  await once(child, 'message');
  if (ran) child.on('message', (numbers: number[]) => numbers.forEach(ran));
  return {
    go() {
      child.send('go');
      return once(child, 'message');
    },
  };
};

if (role) {
  process.send?.('ready');
  await once(process, 'message');
  const ran: number[] = [];
  if (role === 'worker') await client.work(handlerFor(workload, (n) => ran.push(n)));
  else await (role === 'producer' ? produce(client, workload) : visit(workload, place));
  process.send?.([]);
  setInterval(() => ran.length > 0 && process.send?.(ran.splice(0)), 10);
} else {
  const sample = await measure({ client, workload, place, openedIn, helper });
  await client.close();
  process.send?.(sample, () => process.exit());
}
