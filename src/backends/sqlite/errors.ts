import { codeOf, errorMessage, HoldfastError } from '../../util/errors.ts';

export function isBusy(error: unknown): boolean {
  return /^SQLITE_(BUSY|PROTOCOL)/.test(String(codeOf(error)));
}

export function isCorruption(error: unknown): boolean {
  return /^SQLITE_(CORRUPT|NOTADB)/.test(String(codeOf(error)));
}

/** Says what a failure of SQLite or of the file system means for this file. */
export function toHoldfastError(path: string, cause: unknown): HoldfastError {
  if (cause instanceof HoldfastError) return cause;
  if (isBusy(cause)) return new HoldfastError('unavailable', `${path} is kept locked by another connection`, { cause });
  let problem = 'cannot be used';
  if (isCorruption(cause)) problem = 'is damaged or not a SQLite file, and holdfast will not write to it';
  if (/^(SQLITE_FULL|ENOSPC)/.test(String(codeOf(cause)))) problem = 'cannot be written to, because its disk is full';
  return new HoldfastError('storage', `${path} ${problem}: ${errorMessage(cause)}`, { cause });
}
