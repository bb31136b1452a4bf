// Feeds JSON Lines to a producer.

import { performance } from 'node:perf_hooks';
import { type HoldfastError, parseJson } from '../index.ts';
import { errorMessage } from '../util/errors.ts';
import { linesOf } from './lines.ts';
import { plural, printErr } from './output.ts';

/** One batch is checked whole before any of it is stored, so a file up to this size loads completely or not at all. */
const FIRST_BATCH_LINES = 10_000;
/** Later ones are smaller, so that they are garbage before the collector has to move them. */
const BATCH_LINES = 1000;
const BATCH_BYTES = 16 * 1024 * 1024;
const PROGRESS_EVERY_MS = 2000;
const MAX_BAD_LINES = 20;

export type Send = (payloads: unknown[]) => Promise<string[]>;

export function parse(text: string): unknown {
  try {
    return parseJson(text, 1000);
  } catch (error) {
    throw new Error(`it is not JSON (${errorMessage(error)})`);
  }
}

/** Names every bad line, up to a number that can still be read. */
export async function checkAll(input: AsyncIterable<Uint8Array>, send: Send, fromLine: number): Promise<number> {
  let [line, good, bad] = [0, 0, 0];
  for await (const texts of linesOf(input)) {
    for (const text of texts) {
      if (++line < fromLine || text.trim() === '') continue;
      try {
        good += (await send([parse(text)])).length;
      } catch (error) {
        printErr(`Line ${line}: ${errorMessage((error as Error).cause ?? error)}`);
        if (++bad === MAX_BAD_LINES) throw new Error(`Stopped after ${bad} bad lines`);
      }
    }
  }
  if (bad > 0) throw new Error(`Found ${plural(bad, 'bad line')}`);
  return good;
}

export async function load(input: AsyncIterable<Uint8Array>, send: Send, fromLine: number): Promise<number> {
  let batch = { payloads: [] as unknown[], lines: [] as number[], bytes: 0 };
  let line = 0;
  let stored = 0;
  let nextLine = fromLine;
  let toldAt = performance.now();
  let sending = false;

  const progress = (): string =>
    stored === 0
      ? 'Nothing was enqueued'
      : `${plural(stored, 'job')} before line ${nextLine} were enqueued. Go on with --from-line ${nextLine}`;
  const partialWriteWarning = (): string =>
    sending ? `. On RabbitMQ, some of lines ${nextLine} to ${line} may be there too` : '';
  const interrupted = (): void => {
    printErr(`Interrupted. ${progress()}${partialWriteWarning()}`);
    process.exit(130);
  };

  const flush = async (): Promise<void> => {
    const { payloads, lines } = batch;
    batch = { payloads: [], lines: [], bytes: 0 };
    sending = true;
    await send(payloads).catch((error: HoldfastError) => {
      if (error.item === undefined) throw error;
      sending = false;
      throw new Error(`Line ${lines[error.item]}: ${errorMessage(error.cause)}`);
    });
    sending = false;
    stored += payloads.length;
    nextLine = line + 1;
    if (performance.now() - toldAt < PROGRESS_EVERY_MS) return;
    toldAt = performance.now();
    printErr(`${plural(stored, 'job')} so far, up to line ${line}`);
  };

  process.once('SIGINT', interrupted).once('SIGTERM', interrupted);
  try {
    for await (const texts of linesOf(input)) {
      for (const text of texts) {
        if (++line < fromLine || text.trim() === '') continue;
        try {
          batch.payloads.push(parse(text));
        } catch (error) {
          throw new Error(`Line ${line}: ${errorMessage(error)}`);
        }
        batch.lines.push(line);
        batch.bytes += text.length;
        if (batch.lines.length >= (stored === 0 ? FIRST_BATCH_LINES : BATCH_LINES) || batch.bytes >= BATCH_BYTES)
          await flush();
      }
    }
    await flush();
    return stored;
  } catch (cause) {
    throw new Error(`${errorMessage(cause)}. ${progress()}${partialWriteWarning()}`, { cause });
  }
}
