import type { Backend } from '../../index.ts';
import { adminCases } from './admin.ts';
import { type ConformanceTarget, type Feature, Fixture } from './fixture.ts';
import { flowCases } from './flow.ts';
import { orderCases } from './order.ts';
import { outcomeCases } from './outcomes.ts';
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
    unique: !backend.capabilities.unique && 'it has no unique keys',
    exclusive: !backend.capabilities.exclusive && 'it has no exclusive consumers',
    schedules: !backend.advance && 'it has no cursors',
    lookup: !backend.cancel && 'it cannot look up a job',
  };
}

/** What every backend must do, as cases to hand to any test runner. Allow each one 30 seconds. */
export function conformanceSuite(target: ConformanceTarget): ConformanceCase[] {
  const cases = [outcomeCases, wireCases, orderCases, stoppingCases, adminCases, flowCases].flat();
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
