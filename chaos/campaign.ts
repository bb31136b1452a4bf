import { execFileSync } from 'node:child_process';
import { closeSync, mkdirSync, mkdtempSync, openSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Admin, createAdmin } from 'holdfast';
import { rabbitmq } from 'holdfast/rabbitmq';
import { sqlite } from 'holdfast/sqlite';
import { Broker } from '../test/support/broker.ts';
import { freePort } from '../test/support/ports.ts';
import { startProxy } from '../test/support/proxy.ts';
import { audit, type Fault, type Report } from './audit.ts';
import { type BackendName, QUEUE } from './plan.ts';
import { Supervisor } from './supervisor.ts';

export interface Settings {
  backend: BackendName;
  jobs: number;
  jobsPerSecond: number;
  faults: number;
  sabotage: boolean;
  /** Whether this process may mount a small disk of its own. */
  mounts: boolean;
  random(): number;
}

/** The campaign ends with this many jobs, sent slowly and with no fault, to see that holds end on time. */
const CALM_JOBS = 1000;
const TIMEOUT_MS = 15 * 60_000;

/** Keeps taking every free byte for a while, so that what the database frees does not help it. */
async function fillDisk(dir: string, millis: number): Promise<void> {
  const path = join(dir, 'filler');
  const file = openSync(path, 'w');
  const block = Buffer.alloc(1 << 20);
  for (const until = Date.now() + millis; Date.now() < until; await sleep(5)) {
    try {
      for (;;) writeSync(file, block);
    } catch (error) {
      if ((error as { code: string }).code !== 'ENOSPC') throw error;
    }
  }
  closeSync(file);
  rmSync(path);
}

/** RabbitMQ tells a client nothing of the jobs that workers hold, so this asks the broker's own command. */
async function hasUnacked(broker: Broker): Promise<boolean> {
  const rows = await broker.ctl('list_queues', 'name', 'messages_unacknowledged');
  return !rows.split('\n').includes(`${QUEUE}\t0`);
}

/** Waits until the queue has been empty at several checks in a row, since a lost connection takes time to show. */
async function drained(admin: Admin, broker: Broker | undefined, deadline: number): Promise<void> {
  for (let checks = 0; checks < 6; await sleep(400)) {
    if (Date.now() > deadline) throw new Error(`The queue did not drain: ${JSON.stringify(await admin.counts(QUEUE))}`);
    const { ready, running, held } = await admin.counts(QUEUE);
    checks = ready || running || held ? 0 : checks + 1;
    if (checks === 3 && broker && (await hasUnacked(broker))) checks = 0;
  }
}

export async function campaign({
  backend,
  jobs,
  jobsPerSecond,
  faults: count,
  sabotage,
  mounts,
  random,
}: Settings): Promise<{ verdict: Report; faults: Fault[] }> {
  const deadline = Date.now() + TIMEOUT_MS;
  const dir = mkdtempSync(join(tmpdir(), 'holdfast-chaos-'));
  const [ledger, disk] = [join(dir, 'ledger'), join(dir, 'disk')];
  for (const folder of [ledger, disk]) mkdirSync(folder);
  const ownDisk = mounts && backend !== 'rabbitmq';
  if (ownDisk) execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=128m', 'tmpfs', disk]);
  const store = join(disk, 'jobs.db');
  const broker = backend === 'rabbitmq' ? await Broker.start() : undefined;
  const port = broker?.port ?? (await freePort());
  const proxy = await startProxy(port);
  const addressAt = (at: number): string =>
    ({ sqlite: store, rabbitmq: `amqp://127.0.0.1:${at}`, zeromq: `tcp://127.0.0.1:${at}` })[backend];
  const observer = broker ? rabbitmq(broker.url) : sqlite(store);
  const supervisor = new Supervisor();

  const pick = <T>(items: Iterable<T>): T | undefined => [...items][Math.floor(random() * [...items].length)];
  const pause = (): number => 500 + random() * 2000;
  const signal = (role: 'worker' | 'producer', name: NodeJS.Signals) => async (): Promise<void> => {
    const child = pick(supervisor.running[role]);
    child?.kill(name);
    if (name === 'SIGSTOP') await sleep(pause()).then(() => child?.kill('SIGCONT'));
  };
  const kinds: Record<string, () => Promise<unknown>> = {};
  for (const role of ['worker', 'producer'] as const) {
    for (const name of ['SIGKILL', 'SIGTERM', 'SIGSTOP'] as const) kinds[`${role} ${name}`] = signal(role, name);
  }
  if (ownDisk) kinds['disk full'] = () => fillDisk(disk, pause());
  if (backend !== 'sqlite') {
    kinds['connections cut'] = async () => proxy.cut();
    kinds['connections stalled'] = () => sleep(pause() + 1500, proxy.stall()).then(proxy.cut);
  }
  if (broker) {
    const watermark = (share: string): Promise<string> => broker.ctl('set_vm_memory_high_watermark', share);
    kinds['broker SIGKILL'] = () => broker.kill().then(() => broker.restart());
    kinds['broker alarm'] = () =>
      watermark('0.0000001')
        .then(() => sleep(pause()))
        .then(() => watermark('0.4'));
  }

  try {
    const producers = backend === 'zeromq' ? 1 : 2;
    const orders = { backend, store, ledger, sabotage, rate: jobsPerSecond / producers };
    const producer = {
      ...orders,
      role: 'producer',
      address: addressAt(backend === 'zeromq' ? port : proxy.port),
    } as const;
    for (let n = 0; n < producers; n++) supervisor.start(producer);
    for (let n = 0; n < 2; n++) supervisor.start({ ...orders, role: 'worker', address: addressAt(proxy.port) });

    // No kind of fault is repeated before all have had their turn, so even a short campaign has every kind.
    // The sabotage shows only when a worker is killed.
    const faults: Fault[] = [];
    const deck = new Set<string>();
    while (supervisor.accepted === 0 && Date.now() < deadline) await sleep(100);
    while ((faults.length < count || supervisor.accepted < jobs) && Date.now() < deadline) {
      await sleep(700 + random() * 1000);
      if (deck.size === 0) for (const name of sabotage ? ['worker SIGKILL'] : Object.keys(kinds)) deck.add(name);
      const name = pick(deck) as string;
      deck.delete(name);
      const from = Date.now();
      await kinds[name]?.();
      faults.push({ name, from, to: Date.now() });
    }

    await supervisor.stopAll('producer', 'SIGTERM');
    const admin = createAdmin({ backend: observer });
    await drained(admin, broker, deadline);

    const calmFrom = Date.now();
    const enough = supervisor.accepted + CALM_JOBS;
    if (!sabotage) {
      supervisor.start({ ...producer, rate: 500 });
      while (supervisor.accepted < enough && Date.now() < deadline) await sleep(100);
      await supervisor.stopAll('producer', 'SIGTERM');
      await drained(admin, broker, deadline);
    }
    await supervisor.stopAll('worker', 'SIGTERM');
    if (supervisor.broken > 0) throw new Error(`${supervisor.broken} processes ended with an error of their own`);
    const dead = new Set((await admin.dead(QUEUE, { limit: Infinity })).map(({ payload }) => payload as number));
    return { verdict: audit({ ledger, dead, faults, calmFrom, onlyCopies: backend === 'zeromq' }), faults };
  } finally {
    await Promise.all([supervisor.stopAll('producer', 'SIGKILL'), supervisor.stopAll('worker', 'SIGKILL')]);
    await observer.close();
    proxy.close();
    await broker?.remove();
    if (ownDisk) execFileSync('umount', [disk]);
    rmSync(dir, { recursive: true });
  }
}
