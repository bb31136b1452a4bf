import type { StandardJSONSchemaV1 } from '@standard-schema/spec';
import { type Definition, RETRY_COUNT_HEADER, type Schema, type Worker } from '../index.ts';
import { errorMessage } from '../util/errors.ts';
import { print, printErr } from './output.ts';
import { loadApp, type TargetFlags } from './target.ts';

type Json = Record<string, unknown>;

const COUNT = { type: 'integer', minimum: 0 };

/** AsyncAPI allows few characters in a key. The others are spelled out, so that no two names collide. */
const keyOf = (name: string): string =>
  name.replace(/[^a-zA-Z0-9.-]/g, (char) => `_${char.charCodeAt(0).toString(16)}_`);

/** The schema of what is sent. Its own references are moved along to `pointer`, where it will stand. */
function jsonSchemaOf(name: string, schema: Schema | undefined, pointer: string): Json {
  if (!schema) return {};
  try {
    const { jsonSchema } = schema['~standard'] as Partial<StandardJSONSchemaV1.Props>;
    if (!jsonSchema) throw new Error(`${schema['~standard'].vendor} gives no JSON Schema for it`);
    const { $schema: _, ...converted } = jsonSchema.input({
      target: 'draft-07',
      libraryOptions: { unrepresentable: 'any' },
    });
    return JSON.parse(JSON.stringify(converted), (key, value) =>
      key === '$ref' && /^#/.test(value) ? pointer + value.slice(1) : value,
    );
  } catch (error) {
    printErr(`The payload of ${name} is left open: ${errorMessage(error)}`);
    return {};
  }
}

function messageOf({ kind, name, queue, schema }: Definition, pointer: string): Json {
  const { contentType } = queue;
  if (kind === 'message') {
    const headers = { type: 'object', properties: { [RETRY_COUNT_HEADER]: { type: 'string', pattern: '^\\d+$' } } };
    return { name, contentType, headers, payload: jsonSchemaOf(name, schema, `${pointer}/payload`) };
  }
  const properties = {
    job_id: { type: 'string', format: 'uuid' },
    job_type: { const: name },
    queue: { type: 'string' },
    attempt: { type: 'integer', minimum: 1 },
    enqueued_at_ms: COUNT,
    deferrals: COUNT,
    priority: COUNT,
    correlation_id: { type: 'string' },
    payload: jsonSchemaOf(name, schema, `${pointer}/payload/properties/payload`),
  };
  const required = ['job_id', 'job_type', 'queue', 'attempt', 'enqueued_at_ms', 'payload'];
  return { name, contentType, payload: { type: 'object', properties, required } };
}

function describe(workers: Worker[], info: Json): Json {
  const channels: Record<string, { address: string | null; messages: Json }> = Object.create(null);
  const operations: Json = {};
  for (const definition of workers.flatMap(({ definitions }) => definitions)) {
    const [channel, message] = [keyOf(definition.queue.name), keyOf(definition.name)];
    const pointer = `#/channels/${channel}/messages/${message}`;
    channels[channel] ??= { address: definition.queue.name, messages: {} };
    channels[channel].messages[message] = messageOf(definition, pointer);
    const operation: Json = {
      action: 'receive',
      channel: { $ref: `#/channels/${channel}` },
      messages: [{ $ref: pointer }],
    };
    operations[`${channel}.${message}`] = operation;
    if (!definition.reply) continue;
    const replies = `#/channels/${channel}_replies`;
    const payload = jsonSchemaOf(
      `the reply to ${definition.name}`,
      definition.reply,
      `${replies}/messages/reply/payload`,
    );
    channels[`${channel}_replies`] = {
      address: null,
      messages: { reply: { contentType: definition.queue.contentType, payload } },
    };
    operation.reply = { channel: { $ref: replies } };
  }
  return { asyncapi: '3.0.0', info, channels, operations };
}

export async function asyncapi(flags: TargetFlags & { title: string; apiVersion: string }): Promise<void> {
  print(
    ...JSON.stringify(describe(await loadApp(flags), { title: flags.title, version: flags.apiVersion }), null, 2).split(
      '\n',
    ),
  );
}
