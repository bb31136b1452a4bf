import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    testTimeout: 60_000,
    hookTimeout: 120_000,
    // The tests load the built package as a user's program would.
    server: { deps: { external: [/\/dist\//] } },
    expect: { poll: { timeout: 20_000, interval: 10 } },
  },
});
