// RustStream's frames: name, headers and payload.

import type { Headers } from '../../definitions/job-record.ts';
import { NO_HEADERS } from '../../definitions/job-record.ts';
import type { Body } from '../../util/body.ts';
import { textOf } from '../../util/body.ts';
import { errorMessage, HoldfastError, inspectShort } from '../../util/errors.ts';

export const CORRELATION_ID = 'correlation-id';

/** On a request whose sender understands an error as an answer. RustStream's do not, and time out instead. */
export const TAKES_ERRORS = 'x-holdfast-takes-errors';
export const ERROR = 'x-holdfast-error';

/** On a message to a ROUTER that has a correlation id, but is no request. */
export const ONE_WAY = 'x-holdfast-one-way';

/** On a malformed message, whose body is its frames joined: their lengths. */
export const FRAMES = 'x-holdfast-frames';
const MAX_HEADER_FRAME = 64 * 1024;

export interface Received {
  /** Empty if there was no name frame. */
  readonly name: string;
  readonly headers: Headers;
  readonly body: Body;
  readonly malformed: string | undefined;
}

/** Nothing is escaped, so what a reader would take differently is refused. */
export function writeHeaderFrame(headers: Headers): string {
  let frame = '';
  for (const name in headers) {
    const value = headers[name] as string;
    if (/[:\r\n]/.test(name) || /[\r\n]/.test(value) || name !== name.trim() || value !== value.trim()) {
      throw new HoldfastError(
        'invalid-option',
        `The header ${inspectShort(name)} has a line break, a colon or outer space, which ZeroMQ cannot carry`,
      );
    }
    frame += `${frame ? '\n' : ''}${name}: ${value}`;
  }
  return frame;
}

function readHeaderFrame(frame: Buffer): Headers {
  if (frame.length === 0) return NO_HEADERS;
  if (frame.length > MAX_HEADER_FRAME) throw new Error(`its header frame is over ${MAX_HEADER_FRAME} bytes`);
  const text = textOf(frame);
  if (/\r[^\n]/.test(text)) throw new Error('a header line has a carriage return inside it');
  const entries: [string, string][] = [];
  for (const line of text.split('\n')) {
    const colon = line.indexOf(':');
    if (colon !== -1) entries.push([line.slice(0, colon).trim().toLowerCase(), line.slice(colon + 1).trim()]);
    else if (line.trim() !== '') throw new Error('a header line has no colon');
  }
  return Object.fromEntries(entries);
}

/** Never throws: what cannot be read comes back whole, with the reason. */
export function readFrames(frames: readonly Buffer[]): Received {
  try {
    if (frames.length > 3) throw new Error(`it has ${frames.length} frames`);
    const name = frames.length > 1 ? textOf(frames[0] as Buffer) : '';
    const headers = frames.length > 2 ? readHeaderFrame(frames[1] as Buffer) : NO_HEADERS;
    return { name, headers, body: frames.at(-1) ?? '', malformed: undefined };
  } catch (error) {
    const headers = {
      [FRAMES]: frames
        .slice(0, 1000)
        .map(({ length }) => length)
        .join(','),
    };
    return { name: '', headers, body: Buffer.concat(frames), malformed: `malformed message: ${errorMessage(error)}` };
  }
}
