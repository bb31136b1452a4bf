import { randomUUID } from 'node:crypto';
import type { Open, Payload } from '../system.ts';
import { bare } from './amqplib.ts';

/** The bare client with holdfast's bytes, which tells the cost of the wire format apart from that of the library. */
export const open: Open = bare({
  write(payload, queue) {
    const id = randomUUID();
    const body = {
      job_id: id,
      job_type: 'job',
      queue,
      attempt: 1,
      enqueued_at_ms: Date.now(),
      deferrals: 0,
      priority: 0,
      payload,
    };
    const headers = { 'x-attempt': 1, 'x-deferrals': 0 };
    return [
      body,
      {
        persistent: true,
        priority: 0,
        mandatory: true,
        messageId: id,
        type: 'job',
        contentType: 'application/json',
        headers,
      },
    ];
  },
  read: (body) => body.payload as Payload,
});
