import type { Headers } from '../definitions/job-record.ts';
import type { Limits } from '../definitions/limits.ts';
import { HoldfastError, inspectShort } from '../util/errors.ts';
import { FAILURE_HEADERS } from './dead-letter.ts';
import { RETRY_COUNT_HEADER } from './message.ts';

// The strictest backend sets the rule for all: ZeroMQ's header frame escapes nothing, and AMQP caps a name's length.
const NAME = /^[!-9;-~]{1,255}$/;
const VALUE = /^(?!\s)[^\r\n\p{Cs}]*(?<!\s)$/u;

/** What each header takes beyond its name and value, in AMQP's encoding. */
const OVERHEAD = 6;

export function headerBytes(headers: Headers): number {
  let size = 0;
  for (const name in headers) size += OVERHEAD + name.length + Buffer.byteLength(headers[name] as string);
  return size;
}

/** On a job that waits for a newer worker: when a worker first refused it. */
export const REFUSED_SINCE = 'x-holdfast-refused-since';

/** Whether holdfast keeps a job's counters or the reason for its death in this header. */
function isOwn(name: string): boolean {
  return name.startsWith('x-holdfast-') || name === RETRY_COUNT_HEADER || FAILURE_HEADERS.includes(name);
}

export function ownHeaders(headers: Headers): Headers {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => isOwn(name)));
}

/**
 * Checks headers that a user wrote, and lower-cases their names. A value may be a credential, so none is shown.
 * holdfast's own are left out, so that a job which is given another's `ctx.headers` starts afresh.
 */
export function readHeaders(given: Readonly<Record<string, unknown>>, limit: number): Headers {
  const entries = Object.entries(given).map(([name, value]) => {
    if (!NAME.test(name)) {
      const rule = 'must be 1 to 255 visible ASCII characters with no colon';
      throw new HoldfastError('invalid-option', `The header name ${inspectShort(name)} ${rule}`);
    }
    if (typeof value !== 'string' || !VALUE.test(value)) {
      const rule = 'must be a string with no line break and no space at either end';
      throw new HoldfastError('invalid-option', `The header ${name} ${rule}`);
    }
    return [name.toLowerCase(), value] as const;
  });
  const headers: Headers = Object.fromEntries(entries.filter(([name]) => !isOwn(name)));
  const size = headerBytes(headers);
  if (size <= limit) return headers;
  throw new HoldfastError('limit', `The headers take ${size} bytes, over the limit of ${limit} (limits.headerBytes)`);
}

/** Beyond a producer's limit, a job's headers have room for what holdfast and brokers add. */
export function maxHeaderBytesOnWire(limits: Limits): number {
  return limits.headerBytes + 16 * 1024;
}
