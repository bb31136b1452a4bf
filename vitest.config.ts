import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These files take longest, though they are short. If they started last, the run would wait for them alone. */
const SLOW = /chaos|conformance|cluster|own-broker|policies|timeout|commands/;

class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (SLOW.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/shared-broker.ts',
    testTimeout: 90_000,
    hookTimeout: 120_000,
    // The tests mostly wait, for brokers and for other processes, so more of them run at once than there are cores.
    maxWorkers: 6,
    sequence: { sequencer: SlowFirst },
    isolate: false,
    maxConcurrency: 3,
    // The tests load the built package as a user's program would.
    server: { deps: { external: [/\/dist\//] } },
    expect: { poll: { timeout: 30_000, interval: 10 } },
  },
});
