import { createNoopMeter, type Meter, metrics, ValueType } from '@opentelemetry/api';
import type { EventBus } from '../core/events.js';
import type { QueueRuntime } from '../core/queue-runtime.js';
import { registerQueueGauges } from './queue-gauges.js';
import { INSTRUMENTATION_NAME } from './tracing.js';

/** The SDK's default buckets suit milliseconds, not seconds. */
const SECONDS_HISTOGRAM = {
  unit: 's',
  advice: { explicitBucketBoundaries: [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 900, 3_600] },
};

/** Adds no listener if no SDK is registered, so that the engine does not allocate the events. */
export function recordMetrics(queue: QueueRuntime): void {
  const meter = metrics.getMeter(INSTRUMENTATION_NAME);
  if (meter === createNoopMeter()) return;
  countEvents(meter, queue.events);
  registerQueueGauges(meter, queue);
}

function countEvents(meter: Meter, events: EventBus): void {
  const createCounter = (name: string, description: string) =>
    meter.createCounter(`task_queue.${name}`, { description, valueType: ValueType.INT });
  const attempts = createCounter('attempts', 'Attempts that ended in this process');
  const errors = createCounter('errors', 'Tasks that this process moved to ERROR');
  const rescues = createCounter('rescues', 'Tasks that this process rescued from a worker whose lease expired');
  const outages = createCounter('outages', "Database outages that this process's worker detected");
  const runSeconds = meter.createHistogram('task_queue.run.seconds', {
    description: 'How long attempts ran',
    ...SECONDS_HISTOGRAM,
  });
  const waitSeconds = meter.createHistogram('task_queue.wait.seconds', {
    description: 'Time from due to claimed',
    ...SECONDS_HISTOGRAM,
  });

  events.on('ended', ({ type, outcome, runMs, waitMs }) => {
    attempts.add(1, { type, outcome });
    runSeconds.record(runMs / 1_000, { type });
    waitSeconds.record(waitMs / 1_000, { type });
  });
  events.on('failed', ({ type }) => errors.add(1, { type }));
  events.on('rescued', ({ type }) => rescues.add(1, { type }));
  events.on('outage', () => outages.add(1));
}
