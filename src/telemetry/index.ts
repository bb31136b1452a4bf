export { metrics } from './metrics.ts';
export { type Tracing, tracing } from './tracing.ts';
