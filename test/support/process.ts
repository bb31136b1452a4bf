import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';

export const root = join(import.meta.dirname, '../..');

/** Starts a process that is killed when the test ends. With `input: null`, its standard input stays open. */
export function start(command, args, { input, ...options } = {}) {
  const child = spawn(command, args, { cwd: root, ...options, env: { ...process.env, ...options.env } });
  const run = {
    child,
    stdout: '',
    stderr: '',
    ended: once(child, 'close').then(([code, signal]) => ({ code, signal, stdout: run.stdout, stderr: run.stderr })),
    lines: (prefix = '') => run.stdout.split('\n').filter((line) => line !== '' && line.startsWith(prefix)),
    saw: (text) => expect.poll(() => run.stdout + run.stderr).toMatch(text),
    kill(signal = 'SIGKILL') {
      child.kill(signal);
      return run.ended;
    },
  };
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (chunk) => {
      run[name] += chunk;
    });
  }
  child.stdin.on('error', () => {});
  if (input !== null) child.stdin.end(input);
  onTestFinished(() => void child.kill('SIGKILL'));
  return run;
}

export const node = (args, options) => start(process.execPath, args, options);

/** A worker process, which does what each payload tells it to. See the fixture for the settings. */
export const workerProcess = (settings) => node(['test/fixtures/worker.mjs', JSON.stringify(settings)]);
