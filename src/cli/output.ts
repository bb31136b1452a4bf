import { fstatSync, writeFileSync } from 'node:fs';
import { stringifyJson } from '../index.ts';
import { errorMessage } from '../util/errors.ts';
import { escapeControls, withoutCredentials } from '../util/text.ts';

/** A mistake in how the command was called. It exits with 2. */
export class UsageError extends Error {}

export interface JsonFlag {
  json?: boolean;
}

/** Resolves with the error when standard output cannot be written to any more. */
export const outputFailed: Promise<Error> = new Promise((resolve) => process.stdout.on('error', resolve));

export function outputError(cause: unknown): Error {
  return new Error(`Cannot write to standard output: ${errorMessage(cause)}`, { cause });
}

export function writeOutput(text: string): void {
  try {
    // To a file, `process.stdout` takes a write that the disk had room for only a part of as a success.
    if (fstatSync(1).isFile()) writeFileSync(1, text);
    else process.stdout.write(text);
  } catch (error) {
    throw outputError(error);
  }
}

/** Jobs hold other people's text, so nothing reaches the terminal with its control characters. */
export function print(...lines: string[]): void {
  writeOutput(lines.map((line) => `${escapeControls(line)}\n`).join(''));
}

/** For what is not the result: progress, questions and errors. */
export function printErr(line: string): void {
  console.error(escapeControls(withoutCredentials(line)));
}

export function report({ json }: JsonFlag, data: unknown, forPeople: () => string[]): void {
  // JSON leaves a few control characters as they are, and takes the same escapes for them.
  print(...(json ? [stringifyJson(data)] : forPeople()));
}

/** Numbers are set to the right. `null` is a count that the backend does not tell. */
export function table(headings: string[], rows: (string | number | null)[][]): string[] {
  const cells = [headings, ...rows].map((row) => row.map((cell) => escapeControls(cell?.toLocaleString('en') ?? '-')));
  const widths = headings.map((_, column) =>
    cells.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0),
  );
  const pad = (cell: string, column: number): string =>
    typeof rows[0]?.[column] === 'string'
      ? cell.padEnd(widths[column] as number)
      : cell.padStart(widths[column] as number);
  return cells.map((row) => row.map(pad).join('  ').trimEnd());
}

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

export async function confirm(question: string, yes: boolean | undefined): Promise<void> {
  if (yes) return;
  if (!process.stdin.isTTY)
    throw new UsageError(`${question} There is no terminal to ask on, so add --yes to go ahead`);
  const { createInterface } = await import('node:readline/promises');
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(`${escapeControls(question)} [y/N] `).finally(() => terminal.close());
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error('Nothing was changed');
}
