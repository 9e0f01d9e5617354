import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Repository } from 'typeorm';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { openOurQueue } from '../queues/ours/load.ts';
import { TASK_TYPE, type Payload } from '../queues/queue.ts';
import { createEmptyHandlers, measureDrain, type Backlog } from './drain.ts';
import { createPayload, createTypeNames } from './tasks.ts';

export type Workload = (trial: Trial<Backlog>) => Promise<Measurements>;

export const measureManyTypes: Workload = (trial) => {
  const types = createTypeNames(200);
  return measureDrain(trial, {
    options: { types },
    task: (index) => ({ type: types[index % types.length]!, payload: createPayload(index) }),
  });
};

/** One task in a hundred takes 50 ms. */
export const measureMixedDurations: Workload = (trial) =>
  measureDrain(trial, {
    work: (tracker) => ({
      async run({ n: index }) {
        tracker.recordStart();
        if (index % 100 === 0) await sleep(50);
        tracker.recordEnd(index);
      },
    }),
  });

/** Uses random hexadecimal text, which compresses poorly. */
export const measureLargePayloads: Workload = (trial) => {
  const text = randomBytes(50_000).toString('hex');
  return measureDrain(trial, {
    task: (index) => ({ type: TASK_TYPE, payload: { n: index, text } }),
    enqueueBatchSize: 50,
  });
};

export const measureFailingTasks: Workload = (trial) =>
  measureDrain(trial, {
    options: { failures: 'final' },
    work: (tracker) => ({
      run({ n: index }) {
        tracker.recordStart();
        tracker.recordEnd(index);
        if (index % 2 === 1) throw new Error('The card was declined');
      },
    }),
  });

export const measureRepositorySave: Workload = async (trial) => {
  const [{ EntitySchema }, { getRepositoryToken }, { createHandlerProvider }] = await Promise.all([
    import('typeorm'),
    import('@nestjs/typeorm'),
    import('../queues/ours/handlers.ts'),
  ]);
  const booking = new EntitySchema<{ n: number }>({
    name: 'booking',
    columns: { n: { type: 'integer', primary: true } },
  });
  return measureDrain(trial, {
    writesBookings: true,
    startWorker(tracker) {
      const handler = createHandlerProvider(
        TASK_TYPE,
        {},
        getRepositoryToken(booking),
        (bookings: Repository<{ n: number }>) =>
          async ({ n: index }: Payload) => {
            tracker.recordStart();
            await bookings.save({ n: index });
            tracker.recordEnd(index);
          },
      );
      return openOurQueue(trial, {}, { entities: [booking], providers: [handler] });
    },
  });
};

export const measureValidatedPayloads: Workload = async (trial) => {
  const { IsInt, IsString, MaxLength } = await import('class-validator');
  class PayloadDto {
    declare n: number;
    declare text: string;
  }
  IsInt()(PayloadDto.prototype, 'n');
  for (const decorate of [IsString(), MaxLength(200)]) decorate(PayloadDto.prototype, 'text');
  return measureDrain(trial, {
    startWorker: (tracker) =>
      openOurQueue(trial, { work: createEmptyHandlers(tracker) }, { handler: { payload: PayloadDto } }),
  });
};

/** Every span is recorded and passed to an exporter that discards it. */
export const measureTracedTasks: Workload = async (trial) => {
  const { context, propagation, trace } = await import('@opentelemetry/api');
  const { AsyncLocalStorageContextManager } = await import('@opentelemetry/context-async-hooks');
  const { W3CTraceContextPropagator } = await import('@opentelemetry/core');
  const { BatchSpanProcessor, TracerProvider } = await import('@opentelemetry/sdk-trace');
  let exportedSpanCount = 0;
  const processor = new BatchSpanProcessor({
    exporter: {
      export(spans, done) {
        exportedSpanCount += spans.length;
        done({ code: 0 });
      },
      async shutdown() {},
    },
  });
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());
  trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [processor] }));
  const measurements = await measureDrain(trial);
  await processor.forceFlush();
  assert(
    exportedSpanCount > trial.applyScale(trial.params.tasks) / 2,
    `${exportedSpanCount} spans were exported. Expected spans for more than half of the tasks.`,
  );
  return measurements;
};
