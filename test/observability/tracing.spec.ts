import { afterAll, beforeEach, expect, it } from '@jest/globals';
import { context, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from '@opentelemetry/sdk-trace';
import { describeStores } from '../support/queue-app.ts';

const exporter = new InMemorySpanExporter();
const provider = new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] });
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
propagation.setGlobalPropagator(new W3CTraceContextPropagator());
trace.setGlobalTracerProvider(provider);
beforeEach(() => exporter.reset());
afterAll(() => provider.shutdown());

const tracer = trace.getTracer('app');
const getSpans = (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
const getSpanId = (span) => span.spanContext().spanId;
const getLinkedSpanIds = (span) => span.links.map((link) => link.context.spanId);
const options = { worker: false };

describeStores('tracing', (store) => {
  it('links each attempt, in another app, to the enqueue, and parents the spans of the handler', async () => {
    const api = await store.boot();
    const mail = (_, task) => {
      tracer.startSpan('smtp').end();
      if (task.attempt === 1) throw new Error('refused');
    };
    const worker = await store.boot({ options, handlers: { mail: [{ retries: 1, backoff: 0 }, mail] } });
    const { id } = await tracer.startActiveSpan('request', (span) =>
      api.tasks.enqueue('mail', { to: 'secret' }).finally(() => span.end()),
    );
    await worker.execution.runDue();

    const [send] = getSpans('send mail');
    expect(send).toMatchObject({ kind: SpanKind.PRODUCER, attributes: { 'messaging.message.id': id } });
    expect(send!.parentSpanContext?.spanId).toBe(getSpanId(getSpans('request')[0]));
    const attempts = getSpans('process mail');
    expect(attempts.map(getLinkedSpanIds)).toEqual([[getSpanId(send)], [getSpanId(send)]]);
    expect(attempts).toMatchObject([
      { attributes: { 'task.attempt': 1 }, status: { code: SpanStatusCode.ERROR, message: 'refused' } },
      { attributes: { 'task.attempt': 2, 'messaging.message.id': id }, status: { code: SpanStatusCode.UNSET } },
    ]);
    expect(getSpans('smtp').map((span) => span.parentSpanContext?.spanId)).toEqual(attempts.map(getSpanId));
    const recorded = exporter.getFinishedSpans().map(({ attributes, events }) => [attributes, events]);
    expect(JSON.stringify(recorded)).not.toContain('secret');
  });

  it('links a batch to the enqueue of each of its tasks', async () => {
    const app = await store.boot({ options, handlers: { index: [{ batch: { size: 2 } }, () => {}] } });
    await Promise.all([app.tasks.enqueue('index', 1), app.tasks.enqueue('index', 2)]);
    await app.execution.runDue();
    expect(getSpans('send index')).toHaveLength(2);
    expect(getSpans('process index').map(getLinkedSpanIds)).toEqual([getSpans('send index').map(getSpanId)]);
  });

  it('creates one span for enqueueMany, and does not count a snooze as an error', async () => {
    const snooze = (_, task) => Promise.reject(task.snooze('1h'));
    const app = await store.boot({ options, handlers: { snooze } });
    await app.tasks.enqueueMany([{ type: 'snooze' }, { type: 'snooze' }]);
    await app.execution.runDue();
    expect(getSpans('send snooze')).toMatchObject([{ attributes: { 'messaging.batch.message_count': 2 } }]);
    expect(getSpans('process snooze').map(({ status }) => status.code)).toEqual([
      SpanStatusCode.UNSET,
      SpanStatusCode.UNSET,
    ]);
  });
});
