import { SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { createProducer, defineJob, handle } from 'holdfast';
import { memory } from 'holdfast/memory';
import { metrics, tracing } from 'holdfast/telemetry';
import { expect, test } from 'vitest';
import { fixture, jobOn } from '../support/fixture.ts';
import { harness } from '../support/harness.ts';

test('one trace goes from the enqueue through a throw, a deferral and a timeout', async () => {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  const { backend, work } = fixture(memory());
  const traced = tracing(backend);
  const job = jobOn({ name: 'q', timeout: 50, retry: { backoff: 0 } });
  const tracer = trace.getTracer('application');
  const steps = [
    () => Promise.reject(new RangeError('no')),
    (ctx) => ctx.defer(0),
    () => new Promise(() => {}),
    () => tracer.startSpan('query').end(),
  ];
  await work(
    handle(job, (_, ctx) => steps.shift()(ctx)),
    { middleware: [traced.worker] },
  );
  const producer = createProducer({ backend, middleware: [traced.producer] });
  const id = await tracer.startActiveSpan('request', (span) => producer.enqueue(job, 1).finally(() => span.end()));

  await expect.poll(() => exporter.getFinishedSpans().length).toBe(7);
  const spans = exporter.getFinishedSpans();
  const named = (name) => spans.filter((span) => span.name === name);
  const [[send], runs] = [named('send q'), named('process q')];
  expect(new Set(spans.map((span) => span.spanContext().traceId)).size).toBe(1);
  expect(send).toMatchObject({
    kind: SpanKind.PRODUCER,
    attributes: { 'messaging.system': 'memory', 'messaging.destination.name': 'q' },
  });
  for (const run of runs) {
    expect(run).toMatchObject({
      kind: SpanKind.CONSUMER,
      attributes: { 'messaging.message.id': id },
      parentSpanContext: { spanId: send.spanContext().spanId },
    });
  }
  expect(
    runs.map(({ status, attributes }) => [status.code, attributes['error.type'] ?? attributes['holdfast.outcome']]),
  ).toEqual([
    [SpanStatusCode.ERROR, 'RangeError'],
    [SpanStatusCode.UNSET, 'defer'],
    [SpanStatusCode.ERROR, 'HoldfastError'],
    [SpanStatusCode.UNSET, 'done'],
  ]);
  expect(named('query')[0].parentSpanContext.spanId).toBe(runs[3].spanContext().spanId);
});

test('metrics count outcomes, waits, depth and the connection, under a bounded set of names', async () => {
  const job = jobOn({ name: 'q', retry: { backoff: '1h' } });
  const t = harness(handle(job, (n, ctx) => n === 1 && ctx.retry()));
  const registry = metrics(t.worker);
  await t.producer.enqueueMany(job, [0, 1]);
  await t.producer.enqueue(defineJob('made-up-by-a-peer', { queue: job.queue }), 0);
  await t.drain();
  expect((await registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'holdfast_deliveries_total{queue="q",name="work",outcome="done"} 1',
      'holdfast_deliveries_total{queue="q",name="work",outcome="retried"} 1',
      'holdfast_deliveries_total{queue="q",name="other",outcome="dead"} 1',
      'holdfast_wait_seconds_count{queue="q",name="work"} 2',
      'holdfast_run_seconds_count{queue="q",name="work"} 2',
      'holdfast_queue_jobs{queue="q",state="held"} 1',
      `holdfast_backend_connected{backend="memory",address="${t.backend.address}"} 1`,
    ]),
  );
});
