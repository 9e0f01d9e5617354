import {
  context,
  INVALID_TRACEID,
  type Link,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import { parseTaskMetadata } from '../core/task-metadata.js';
import { describeError } from '../core/error-text.js';
import { getAttemptNumber } from '../core/retry-policy.js';
import type { ClaimedTask } from '../core/store/worker.store.js';

export type { Span };

export const INSTRUMENTATION_NAME = 'nestjs-task-queue';
const tracer = trace.getTracer(INSTRUMENTATION_NAME);

/** Returns undefined if no SDK is registered, so that callers skip all further tracing work. */
function startSpan(operation: 'send' | 'process', type: string, links?: Link[]): Span | undefined {
  const span = tracer.startSpan(`${operation} ${type}`, {
    kind: operation === 'send' ? SpanKind.PRODUCER : SpanKind.CONSUMER,
    root: operation === 'process',
    links,
    attributes: {
      'messaging.system': INSTRUMENTATION_NAME,
      'messaging.operation.type': operation,
      'messaging.destination.name': type,
    },
  });
  return span.spanContext().traceId === INVALID_TRACEID ? undefined : span;
}

export function startEnqueueSpan(type: string): Span | undefined {
  return startSpan('send', type);
}

/** Starts a new trace that links to the enqueue's span, because the enqueue may have happened weeks earlier. */
export function startAttemptSpan(tasks: readonly ClaimedTask[]): Span | undefined {
  let links: Link[] | undefined;
  for (const { details } of tasks) {
    const carrier = parseTaskMetadata(details.context).trace;
    const enqueueContext = carrier && trace.getSpanContext(propagation.extract(ROOT_CONTEXT, carrier));
    if (enqueueContext) (links ??= []).push({ context: enqueueContext });
  }
  const span = startSpan('process', tasks[0]!.type, links);
  if (span) describeTasks(span.setAttribute('task.attempt', getAttemptNumber(tasks[0]!)), tasks);
  return span;
}

export function describeTasks(span: Span, tasks: ReadonlyArray<{ id: string }>): void {
  if (tasks.length === 1) span.setAttribute('messaging.message.id', tasks[0]!.id);
  else span.setAttribute('messaging.batch.message_count', tasks.length);
}

/** Returns the trace context that a task stores, so that its attempts can link to `span`. */
export function getTraceCarrier(span: Span): Record<string, string> {
  const carrier: Record<string, string> = {};
  propagation.inject(trace.setSpan(ROOT_CONTEXT, span), carrier);
  return carrier;
}

export function runInSpan<T>(span: Span, work: () => T): T {
  return context.with(trace.setSpan(context.active(), span), work);
}

export function failSpan(span: Span, error: unknown): void {
  const { error: message, stack } = describeError(error);
  span.recordException({ message, stack });
  span.setStatus({ code: SpanStatusCode.ERROR, message });
}
