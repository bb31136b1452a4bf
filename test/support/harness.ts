import { createHarness } from 'holdfast/testing';
import { onTestFinished } from 'vitest';

export function harness(handlers, options) {
  const made = createHarness({ handlers: typeof handlers === 'function' ? handlers : [handlers].flat(), ...options });
  onTestFinished(made.close);
  return made;
}
