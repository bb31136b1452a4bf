import { resolve } from 'node:path';
import { HoldfastError, inspectShort } from '../../util/errors.ts';
import { UNEXPANDED_VARIABLE } from '../../util/text.ts';

/** Each of these is a legal name for a file, but its author meant another one, and jobs would go to the wrong place. */
const MISTAKES: readonly [RegExp, string][] = [
  [/^(file|sqlite3?):/i, 'starts with file: or sqlite:, which each tool reads differently. Leave that off'],
  [/^~/, 'starts with ~, which only a shell expands. Use os.homedir()'],
  [UNEXPANDED_VARIABLE, 'has a variable in it that was not expanded'],
  [/^\s|\s$|\p{Cc}/u, 'has white space at one end or a control character, as a line from a CRLF file does'],
  [/^(["']).*\1$/, 'has quotes around it'],
  [/\?\w+=/, 'has a query, which holdfast does not read'],
  [/[\\/]$/, 'is a folder'],
];

export function inMemoryError(): HoldfastError {
  return new HoldfastError(
    'invalid-option',
    "sqlite needs a file on disk. For tests, use memory() from 'holdfast/memory'",
  );
}

/** Gives the absolute path, or throws an error that says why this is not what its author meant. */
export function readPath(path: string): string {
  if (/^(file:)?:memory:/.test(path)) throw inMemoryError();
  // Neither of these is shown, since it may hold a password.
  if (/^(?!file:|sqlite3?:)[a-z][a-z+]+:/i.test(path) || /^(?!file:|sqlite3?:).*:\/\//i.test(path))
    throw new HoldfastError('invalid-option', 'sqlite needs the path of a file, but got a URL');
  const mistake = MISTAKES.find(([pattern]) => pattern.test(path));
  if (mistake) throw new HoldfastError('invalid-option', `sqlite: the path ${inspectShort(path)} ${mistake[1]}`);
  return resolve(path);
}
