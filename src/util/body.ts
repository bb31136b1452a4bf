/** Bytes. A string stands for its UTF-8 encoding, which spares JSON a round trip through a buffer. */
export type Body = string | Uint8Array;

// `fatal` refuses bad UTF-8, which would otherwise reach a handler with its text silently changed.
const utf8 = new TextDecoder('utf-8', { fatal: true });

export function textOf(body: Body): string {
  return typeof body === 'string' ? body : utf8.decode(body);
}

export function bytesOf(body: Body): Buffer {
  if (typeof body === 'string') return Buffer.from(body);
  return Buffer.isBuffer(body) ? body : Buffer.from(body.buffer, body.byteOffset, body.byteLength);
}

export function isLargerThan(body: Body, bytes: number): boolean {
  // A UTF-16 unit takes at most three bytes, so most bodies need no counting.
  return body.length * 3 > bytes && Buffer.byteLength(body) > bytes;
}
