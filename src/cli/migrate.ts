import { createAdmin } from '../index.ts';
import { confirm, type JsonFlag, printErr, report } from './output.ts';
import { loadApp, type TargetFlags } from './target.ts';

export async function migrate(flags: TargetFlags & JsonFlag & { plan?: boolean; yes?: boolean }): Promise<void> {
  const queues = (await loadApp(flags)).flatMap(({ backend, queues }) =>
    queues.map((queue) => ({ queue, admin: createAdmin({ backend }) })),
  );
  const steps: string[] = [];
  for (const { admin, queue } of queues) steps.push(...(await admin.planMigration(queue)));
  const plan = steps.map((step, index) => `${index + 1}. ${step}`);
  if (flags.plan || steps.length === 0) {
    return report(flags, { steps, applied: false }, () =>
      steps.length > 0 ? plan : ['Every queue fits its definition. There is nothing to do'],
    );
  }
  for (const line of plan) printErr(line);
  await confirm('Are the workers and producers of these queues stopped, and shall this be done?', flags.yes);
  for (const { admin, queue } of queues) await admin.migrate(queue);
  report(flags, { steps, applied: true }, () => ['Done']);
}
