import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/shared-broker.ts',
    testTimeout: 90_000,
    hookTimeout: 120_000,
    maxConcurrency: 3,
    // The tests load the built package as a user's program would.
    server: { deps: { external: [/\/dist\//] } },
    expect: { poll: { timeout: 30_000, interval: 10 } },
  },
});
