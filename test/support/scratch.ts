import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** A folder that is removed when the test ends. */
export function scratchDir() {
  const dir = mkdtempSync(join(tmpdir(), 'holdfast-'));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

export const scratchFile = (name = 'jobs.db') => join(scratchDir(), name);
