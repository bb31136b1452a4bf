// Wire messages as AMQP messages, and back.
import { createHash, randomUUID } from 'node:crypto';
import type { Message, MessageProperties, Options } from 'amqplib';
import type { Headers } from '../../definitions/job-record.ts';
import { NO_HEADERS } from '../../definitions/job-record.ts';
import type { WireMessage } from '../../formats/wire.ts';

const ATTEMPT = 'x-attempt';
const DEFERRALS = 'x-deferrals';
const ATTEMPTS = 'x-attempts';
const DUE_AT = 'x-holdfast-due-at';

/** With its own history on it, RabbitMQ 3.x takes a copy's second pass through a hold for a cycle, and drops it. */
const FROM_THE_BROKER = /^x-(death|(first|last)-death-.*|delivery-count|acquired-count)$/;

/** amqplib encodes a header table in 64 KiB. Only a message from another program can come near that. */
const MAX_TABLE_BYTES = 56 * 1024;

function asText(value: unknown): string {
  if (typeof value !== 'object' || value === null || Buffer.isBuffer(value)) return String(value);
  return JSON.stringify(value, (_key, item) => (typeof item === 'bigint' ? `${item}` : item));
}

function readHeaders(table: Record<string, unknown>, isJob: boolean): Headers {
  let entries: [string, string][] | undefined;
  for (const name in table) {
    if ((isJob && (name === ATTEMPT || name === DEFERRALS)) || name === DUE_AT || FROM_THE_BROKER.test(name)) continue;
    entries ??= [];
    entries.push([name.toLowerCase(), asText(table[name])]);
  }
  return entries ? Object.fromEntries(entries) : NO_HEADERS;
}

/** For a message that has no id, and is not to be given one. */
export function idOfContent(content: Buffer): string {
  return createHash('sha256').update(content).digest('hex').slice(0, 32);
}

/** 0 for a message that was never held. */
export function dueAtOf({ headers }: MessageProperties): number {
  return Number(headers?.[DUE_AT]) || 0;
}

export function toWireMessage({ content, properties }: Message, queue: string, isJob: boolean): WireMessage {
  const { messageId, type, priority, timestamp, headers = {} } = properties;
  return {
    id: messageId || (isJob ? idOfContent(content) : randomUUID()),
    name: (isJob && type) || queue,
    body: content,
    headers: readHeaders(headers, isJob),
    priority: priority ?? 0,
    enqueuedAt: timestamp ? timestamp * 1000 : Date.now(),
    dueAt: dueAtOf(properties),
  };
}

function writeHeaders(headers: Headers, original: Record<string, unknown> = {}): Record<string, unknown> {
  if (headers === NO_HEADERS) return {};
  // A header that has not changed keeps its spelling and type. CC does not: it would route the copy once more.
  const before = new Map(Object.entries(original).map((entry) => [entry[0].toLowerCase(), entry]));
  const entries = Object.entries(headers).map(([name, text]) => {
    const entry = name === 'cc' ? undefined : before.get(name);
    return {
      entry: entry && asText(entry[1]) === text ? entry : [name, text],
      bytes: Buffer.byteLength(name + text) + 6,
    };
  });
  // What does not fit is left out, the largest first, so that the body can at least be kept.
  let room = MAX_TABLE_BYTES;
  const fitting = new Set(
    entries
      .toSorted((a, b) => a.bytes - b.bytes)
      .filter(({ entry, bytes }) => {
        room -= bytes;
        return room >= 0 && Buffer.byteLength(entry[0] as string) <= 255;
      }),
  );
  return Object.fromEntries(entries.filter((one) => fitting.has(one)).map(({ entry }) => entry));
}

/** `original` is the message that this one succeeds. Its properties carry over, apart from expiration and user id. */
export function toOptions(
  wire: WireMessage,
  isJob: boolean,
  contentType: string | undefined,
  original?: MessageProperties,
): Options.Publish {
  const headers = writeHeaders(wire.headers, original?.headers);
  // Other programs read this header of a dead letter as an unsigned integer.
  if (/^\d{1,9}$/.test(wire.headers[ATTEMPTS] ?? ''))
    headers[ATTEMPTS] = { '!': 'uint32', value: Number(wire.headers[ATTEMPTS]) };
  // A message on a queue of jobs has no counters if its body is no envelope, or if it is only being moved.
  const asItWas = isJob && original && !wire.counters;
  if (isJob) {
    headers[ATTEMPT] = wire.counters?.attempt ?? original?.headers?.[ATTEMPT];
    headers[DEFERRALS] = wire.counters?.deferrals ?? original?.headers?.[DEFERRALS];
  }
  if (wire.dueAt > wire.enqueuedAt && wire.kind !== 'dead') headers[DUE_AT] = `${wire.dueAt}`;
  return {
    mandatory: true,
    persistent: true,
    messageId: asItWas ? original.messageId : wire.id,
    type: isJob && !asItWas ? wire.name : original?.type,
    // Always set: from 4.3 a quorum queue takes a missing priority for 4.
    priority: Math.min(wire.priority, 255),
    timestamp: isJob ? original?.timestamp : Math.floor(wire.enqueuedAt / 1000),
    headers,
    contentType: original ? original.contentType : contentType,
    contentEncoding: original?.contentEncoding,
    correlationId: original?.correlationId,
    replyTo: original?.replyTo,
    appId: original?.appId,
  };
}
