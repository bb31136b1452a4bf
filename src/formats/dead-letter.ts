// A dead letter is the packet that died, with the story of its death in its headers.
import { type Headers, type Outgoing, type Packet, without } from '../contract/index.ts';
import type { Definition } from '../definitions/definition.ts';
import type { Limits } from '../definitions/limits.ts';
import { escapeControls, truncate } from '../util/text.ts';
import { type JobInfo, readAny, summarize } from './job-info.ts';
import { readCount } from './message.ts';

export const DEATH_CAUSES = ['fatal', 'exhausted', 'no-handler', 'decode', 'crashed', 'unknown'] as const;

/** Why a job died. `unknown` is for a dead letter that another program wrote. */
export type DeathCause = (typeof DEATH_CAUSES)[number];

export interface Failure {
  readonly cause: DeathCause;
  /** One line, of at most 1,000 characters. */
  readonly reason: string;
  /** At most 4,000 characters. */
  readonly stack: string | undefined;
  /** The attempt on which it died. */
  readonly attempt: number;
  /** If another program wrote the letter without this, it is the time of the enqueue, or 1970 if that is unknown too. */
  readonly diedAt: Date;
}

export interface DeadLetter extends JobInfo, Failure {}

const REASON = 'x-death-reason';
const QUEUE = 'x-original-queue';
const ATTEMPTS = 'x-attempts';
const CAUSE = 'x-holdfast-cause';
const DIED_AT = 'x-holdfast-died-at';
const STACK = 'x-holdfast-stack';
export const FAILURE_HEADERS: readonly string[] = [REASON, QUEUE, ATTEMPTS, CAUSE, DIED_AT, STACK];

function oneLine(text: string, max: number): string {
  return truncate(escapeControls(truncate(text, max)), max).trim();
}

export function addFailureHeaders(packet: Outgoing, queue: string, failure: Failure): Outgoing {
  const headers: Record<string, string> = {
    ...withoutFailureHeaders(packet.headers),
    [REASON]: oneLine(failure.reason, 1000),
    [QUEUE]: queue,
    [ATTEMPTS]: `${failure.attempt}`,
    [CAUSE]: failure.cause,
    [DIED_AT]: `${failure.diedAt.getTime()}`,
  };
  if (failure.stack !== undefined) headers[STACK] = oneLine(failure.stack, 4000);
  return { ...packet, headers, dueAt: failure.diedAt.getTime() };
}

export function hasTimeOfDeath({ headers }: Packet): boolean {
  return readCount(headers[DIED_AT]) !== undefined;
}

export function readFailure(packet: Packet): Failure {
  const { headers } = packet;
  return {
    cause: DEATH_CAUSES.find((cause) => cause === headers[CAUSE]) ?? 'unknown',
    reason: headers[REASON] ?? 'no reason was recorded',
    stack: headers[STACK]?.replaceAll('\\n', '\n'),
    attempt: readCount(headers[ATTEMPTS]) ?? 1,
    diedAt: new Date(readCount(headers[DIED_AT]) ?? readAny(packet, undefined).reading.enqueuedAt),
  };
}

export function withoutFailureHeaders(headers: Headers): Headers {
  return without(headers, FAILURE_HEADERS);
}

export function readDeadLetter(
  packet: Packet,
  queue: string,
  definition: Definition | undefined,
  limits?: Limits,
): DeadLetter {
  const failure = readFailure(packet);
  const enqueuedAt = packet.enqueuedAt || failure.diedAt.getTime();
  const info = summarize(
    { ...packet, enqueuedAt, headers: withoutFailureHeaders(packet.headers) },
    queue,
    definition,
    limits,
  );
  return { ...info, ...failure };
}
