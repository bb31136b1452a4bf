import { defineConfig } from 'vitest/config';

// These tests download from the npm registry, so `npm test` leaves them to `npm run test:install`.
export default defineConfig({ test: { include: ['test/install/*.check.ts'], testTimeout: 180_000 } });
