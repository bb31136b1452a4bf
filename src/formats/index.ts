import type { QueueSpec } from '../contract/index.ts';
import { envelope } from './envelope.ts';
import type { Format } from './format.ts';
import { message } from './message.ts';

export const formats: Readonly<Record<QueueSpec['format'], Format>> = { job: envelope, message };
