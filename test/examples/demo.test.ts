import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { node } from '../support/process.ts';
import { scratchDir } from '../support/scratch.ts';

const demo = (state, ...args) => node(['--import', 'tsx', 'examples/webhooks/main.ts', '--state', state, ...args]);

test('the demo, killed half-way and started again, finishes the rest', async () => {
  const state = scratchDir();
  const first = demo(state);
  for (const text of ['retried in', 'deferred for', 'ahead of the backlog', 'dead (fatal)']) await first.saw(text);
  expect((await first.kill()).stdout).not.toMatch('delivered');
  const { code, stdout } = await demo(state).ended;
  expect(stdout).toMatch(/^Going on .*113 delivered \+ 7 dead = 120 of 120 webhooks\n$/s);
  expect(code).toBe(0);
});

test("the demo takes a user's file as it was saved, and names a bad line", async () => {
  const state = scratchDir();
  const file = join(state, 'mine.jsonl');
  writeFileSync(file, '\ufeff{"a":1}\r\n\r\n{"a":"ü"}\r\n');
  expect((await demo(state, file).ended).stdout).toMatch('2 delivered + 0 dead = 2 of 2');
  writeFileSync(file, '{"a":1}\n\n{oops\n');
  expect(await demo(state, file).ended).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^Line 3 of .* is not JSON/),
  });
});
