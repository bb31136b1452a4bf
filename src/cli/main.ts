#!/usr/bin/env node
import { CommanderError } from 'commander';
import { codeOf, messageWithCauses } from '../util/errors.ts';
import { nextTurn, setTimeout } from '../util/timers.ts';
import { outputError, outputFailed, printErr, UsageError } from './output.ts';
import { createProgram } from './program.ts';
import { closeAll } from './target.ts';

function exitCodeFor(error: unknown): number {
  // Commander has said what was wrong already.
  if (error instanceof CommanderError) return 2;
  if (process.env.HOLDFAST_DEBUG) console.error(error);
  else printErr(`holdfast: ${messageWithCauses(error)}`);
  return error instanceof UsageError || codeOf(error) === 'invalid-option' ? 2 : 1;
}

let writeError: Error | undefined;
void outputFailed.then((error) => {
  writeError = error;
});

async function main(): Promise<void> {
  try {
    await createProgram().parseAsync();
  } catch (error) {
    if (!(error instanceof CommanderError) || error.exitCode !== 0) throw error;
  }
  await new Promise((flushed) => process.stdout.write('', flushed));
  await nextTurn();
  // A reader such as `head` closes the pipe when it has seen enough, and that is no failure.
  if (writeError && codeOf(writeError) !== 'EPIPE') throw outputError(writeError);
}

process.exitCode = await main().then(() => 0, exitCodeFor);
await closeAll();
// Ending by itself lets ZeroMQ send its last messages. Only if the app has left handles open is the process ended.
setTimeout(process.exit, 100).unref();
