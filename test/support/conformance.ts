import { conformanceSuite } from 'holdfast/testing';
import { describe, test } from 'vitest';

export function conforms(title, target, options = {}) {
  describe(title, options, () => {
    for (const { name, run } of conformanceSuite(target)) {
      test(name, async ({ skip }) => {
        const { skipped } = await run();
        if (skipped) skip(`does not apply: ${skipped}`);
      });
    }
  });
}
