#!/usr/bin/env node
import { CommanderError } from 'commander';
import { codeOf, reasonOf } from '../support/errors.ts';
import { setTimeout } from '../support/timers.ts';
import { note, UsageError } from './output.ts';
import { createProgram } from './program.ts';
import { closeAll } from './target.ts';

function exitCodeFor(error: unknown): number {
  // Commander has said what was wrong already.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  if (process.env.HOLDFAST_DEBUG) console.error(error);
  else note(`holdfast: ${reasonOf(error)}`);
  return error instanceof UsageError || codeOf(error) === 'invalid-option' ? 2 : 1;
}

// A reader such as `head` may close the pipe early.
process.stdout.on('error', () => process.exit());

process.exitCode = await createProgram()
  .parseAsync()
  .then(() => 0, exitCodeFor);
await closeAll();
// Ending by itself lets ZeroMQ send its last messages. Only if the app has left handles open is the process ended.
process.stdout.write('', () => setTimeout(process.exit, 100).unref());
