import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/shared-broker.ts',
    testTimeout: 90_000,
    hookTimeout: 120_000,
    // The tests mostly wait, for brokers and for other processes, so more of them run at once than there are cores.
    maxWorkers: 5,
    maxConcurrency: 3,
    // The tests load the built package as a user's program would.
    server: { deps: { external: [/\/dist\//] } },
    expect: { poll: { timeout: 30_000, interval: 10 } },
  },
});
