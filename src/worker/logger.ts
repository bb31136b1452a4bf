import { escapeControls } from '../util/text.ts';
import { setTimeout } from '../util/timers.ts';

/** The part of pino's shape that holdfast uses. An error, where there is one, is in `fields.err`. */
export interface Logger {
  info(fields: Record<string, unknown>, message: string): void;
  warn(fields: Record<string, unknown>, message: string): void;
  error(fields: Record<string, unknown>, message: string): void;
}

/** When every job fails, a console that printed them all would set the worker's pace and bury everything else. */
const LINES_PER_SECOND = 50;

/** Warnings and errors, one line each. */
export function consoleLogger(): Logger {
  const printer = (level: 'warn' | 'error'): Logger['warn'] => {
    let lines = 0;
    const endSecond = (): void => {
      if (lines > LINES_PER_SECOND) console[level](`holdfast: ${lines - LINES_PER_SECOND} more lines were left out`);
      lines = 0;
    };
    return (_fields, message) => {
      if (lines++ === 0) setTimeout(endSecond, 1000).unref();
      if (lines <= LINES_PER_SECOND) console[level](`holdfast: ${escapeControls(message)}`);
    };
  };
  return { info() {}, warn: printer('warn'), error: printer('error') };
}
