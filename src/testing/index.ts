export { type ConformanceCase, type ConformanceTarget, conformanceSuite } from './conformance/suite.ts';
export { createHarness, type Enqueued, type Harness, type HarnessOptions } from './harness.ts';
