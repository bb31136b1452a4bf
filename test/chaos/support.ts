import { expect } from 'vitest';
import { node } from '../support/process.ts';

export const chaos = (...args) => node(['--import', 'tsx', 'chaos/run.ts', ...args]).ended;

export async function losesNothing(backend) {
  const { code, stdout, stderr } = await chaos(backend);
  console.log(stdout);
  expect({ code, stderr, stdout }, stdout + stderr).toEqual({
    code: 0,
    stderr: '',
    stdout: expect.stringMatching(/lost 0, early 0, timed \d+, late 0, unexplained 0/),
  });
  if (process.env.CI) expect(stdout).not.toContain('Skipping');
}
