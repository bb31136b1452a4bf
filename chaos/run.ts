// npm run chaos -- [sqlite] [rabbitmq] [zeromq] [--seed 1] [--long] [--sabotage]
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { parseArgs } from 'node:util';
import { campaign } from './campaign.ts';
import type { BackendName } from './plan.ts';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: 'string', default: '1' },
    long: { type: 'boolean', default: false },
    sabotage: { type: 'boolean', default: false },
    mounts: { type: 'boolean', default: false },
  },
});

// A disk to fill is mounted in a namespace of the campaign's own, so that nothing of it can be left behind.
const PRIVATE = ['--map-root-user', '--mount'];
if (!values.mounts) {
  if (spawnSync('unshare', [...PRIVATE, 'true']).status === 0) {
    const again = [...PRIVATE, process.execPath, ...process.execArgv, ...process.argv.slice(1), '--mounts'];
    process.exit(spawnSync('unshare', again, { stdio: 'inherit' }).status ?? 1);
  }
  console.log('Skipping the full disk: this system gives no mount namespace');
}

const LONG = {
  sqlite: { jobs: 500_000, jobsPerSecond: 5000, faults: 70 },
  rabbitmq: { jobs: 200_000, jobsPerSecond: 2000, faults: 70 },
  zeromq: { jobs: 300_000, jobsPerSecond: 4000, faults: 70 },
};
const SHORT = { jobs: 5000, jobsPerSecond: 600, faults: values.sabotage ? 5 : 10 };
const backends = (positionals.length > 0 ? positionals : Object.keys(LONG)) as BackendName[];
if (!backends.every((backend) => backend in LONG)) throw new Error(`The backends are ${Object.keys(LONG).join(', ')}`);

for (const backend of backends) {
  let draws = 0;
  const random = (): number =>
    createHash('sha256').update(`${values.seed} ${backend} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const size = values.long ? LONG[backend] : SHORT;
  const { verdict, faults } = await campaign({ backend, random, ...size, ...values });
  const tally = [...new Set(faults.map(({ name }) => name))]
    .sort()
    .map((name) => `${faults.filter((fault) => fault.name === name).length} ${name}`);
  console.log(`${backend}, seed ${values.seed}, ${faults.length} faults: ${tally.join(', ')}`);
  console.log(
    `  ${Object.entries(verdict)
      .map(([name, count]) => `${name} ${count}`)
      .join(', ')}`,
  );
  const wrong = verdict.lost + verdict.early + verdict.late + verdict.unexplained;
  if (wrong > 0 || verdict.mustDeliver === 0 || verdict.timed === 0) process.exitCode = 1;
}
