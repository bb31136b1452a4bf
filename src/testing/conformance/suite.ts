import type { Backend } from '../../index.ts';
import { adminCases } from './admin.ts';
import { deployCases } from './deploys.ts';
import { type ConformanceTarget, type Feature, Fixture } from './fixture.ts';
import { flowCases } from './flow.ts';
import { orderCases } from './order.ts';
import { outcomeCases } from './outcomes.ts';
import { recordCases } from './records.ts';
import { stoppingCases } from './stopping.ts';
import { wireCases } from './wire.ts';

export type { ConformanceTarget };

export interface ConformanceCase {
  readonly name: string;
  /** Rejects if the backend fails the case. Resolves with a reason if the case does not apply to the backend. */
  run(): Promise<{ skipped?: string }>;
}

function detectUnsupported(backend: Backend): Partial<Record<Feature, string | false>> {
  return {
    records: !backend.records && 'it keeps no records',
    'no-records': backend.records !== undefined && 'it keeps records',
    schedules: !backend.schedules && 'it runs no schedules',
    lookup: !backend.lookup && 'it cannot look up a job',
  };
}

/** What every backend must do, as cases to hand to any test runner. Allow each one a minute. */
export function conformanceSuite(target: ConformanceTarget): ConformanceCase[] {
  const cases = [
    outcomeCases,
    wireCases,
    orderCases,
    stoppingCases,
    deployCases,
    adminCases,
    recordCases,
    flowCases,
  ].flat();
  return cases.map(({ name, needs = [], run }) => ({
    name,
    async run() {
      const fixture = new Fixture(target, await target.open());
      try {
        const lacks = { ...detectUnsupported(fixture.backend), ...target.lacks };
        const skipped = needs.map((feature) => lacks[feature]).find(Boolean);
        if (skipped) return { skipped };
        await run(fixture);
        return {};
      } finally {
        await fixture.close();
      }
    },
  }));
}
