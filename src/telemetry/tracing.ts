import { types } from 'node:util';
import {
  type Attributes,
  context,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from '@opentelemetry/api';
import type { Backend, Middleware, ProducerMiddleware } from '../index.ts';
import { errorMessage } from '../util/errors.ts';
import { truncate } from '../util/text.ts';

export interface Tracing {
  /** For `createProducer({ middleware })`: a `send` span, whose context travels in the job's headers. */
  readonly producer: ProducerMiddleware;
  /** For `createWorker({ middleware })`: a `process` span for each delivery, as a child of that one. */
  readonly worker: Middleware;
}

function markFailed(span: Span, type: string, reason: string): void {
  span.setAttribute('error.type', type).setStatus({ code: SpanStatusCode.ERROR, message: truncate(reason, 1000) });
}

function markThrown(span: Span, error: unknown): void {
  // Under Jest, an error from Node itself is no instance of the global Error.
  const isError = error instanceof Error || types.isNativeError(error);
  if (isError) span.recordException(error);
  markFailed(span, isError ? error.name : '_OTHER', errorMessage(error));
}

/** OpenTelemetry spans by the messaging conventions. A copy keeps its headers, so every retry joins the same trace. */
export function tracing(backend: Backend, tracer: Tracer = trace.getTracer('holdfast')): Tracing {
  const attributesOf = (operation: string, queue: string, job: string): Attributes => ({
    'messaging.system': backend.name,
    'messaging.operation.name': operation,
    'messaging.operation.type': operation,
    'messaging.destination.name': queue,
    'holdfast.job.name': job,
  });

  return {
    producer({ definition: { name, queue }, payloads, headers }, next) {
      const attributes = attributesOf('send', queue.name, name);
      if (payloads.length !== 1) attributes['messaging.batch.message_count'] = payloads.length;
      return tracer.startActiveSpan(`send ${queue.name}`, { kind: SpanKind.PRODUCER, attributes }, (span) => {
        const failed = (error: unknown): void => {
          markThrown(span, error);
          span.end();
        };
        propagation.inject(context.active(), headers);
        try {
          const result = next();
          if (result instanceof Promise) result.then(() => span.end(), failed);
          else span.end();
          return result;
        } catch (error) {
          failed(error);
          throw error;
        }
      });
    },

    worker(_payload, ctx, next) {
      const attributes = {
        ...attributesOf('process', ctx.queue, ctx.name),
        'messaging.message.id': ctx.id,
        'messaging.message.conversation_id': ctx.correlationId,
        'holdfast.attempt': ctx.attempt,
        'holdfast.deferrals': ctx.deferrals,
      };
      const parent = propagation.extract(ROOT_CONTEXT, ctx.headers);
      return tracer.startActiveSpan(
        `process ${ctx.queue}`,
        { kind: SpanKind.CONSUMER, attributes },
        parent,
        async (span) => {
          // A handler that times out may never end, and its span must.
          const aborted = new Promise<never>((_, reject) =>
            ctx.signal.addEventListener('abort', () => reject(ctx.signal.reason)),
          );
          try {
            await Promise.race([next(), aborted]);
            const { outcome } = ctx;
            span.setAttribute('holdfast.outcome', outcome?.kind ?? 'done');
            if (outcome?.kind === 'retry' || outcome?.kind === 'fail') markFailed(span, outcome.kind, outcome.reason);
          } catch (error) {
            markThrown(span, error);
            throw error;
          } finally {
            span.end();
          }
        },
      );
    },
  };
}
