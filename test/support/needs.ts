import { spawnSync } from 'node:child_process';
import { describe, test } from 'vitest';

/** A suite that needs something from the machine. Without it, the suite says so and is skipped, but fails in CI. */
export function needing(missing, title, suite) {
  if (!missing) return describe(title, suite);
  console.warn(`Skipping "${title}": ${missing}`);
  return test.skipIf(!process.env.CI)(title, () => {
    throw new Error(missing);
  });
}

export const PYTHON = process.env.PYTHON ?? '/usr/bin/python3';

export function withoutPython(module) {
  return (
    spawnSync(PYTHON, ['-c', `import ${module}`]).status !== 0 &&
    `no Python with ${module}: apt-get install python3-${module}`
  );
}
