import assert from 'node:assert/strict';
import { getRatePerSecond, waitUntil } from '../harness/clock.ts';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import type { NewTask, Queue, QueueOptions, TaskHandlers } from '../queues/queue.ts';
import { createPlainTask, enqueueInBatches, ExecutionTracker } from './tasks.ts';

/** A slower queue gets a smaller backlog, so that all drains take a similar time. */
export interface Backlog {
  tasks: number;
}

export interface DrainPlan {
  task?: (index: number) => NewTask;
  enqueueBatchSize?: number;
  options?: Partial<QueueOptions>;
  work?: (tracker: ExecutionTracker) => TaskHandlers;
  /** Replaces the default worker, which runs `work`. */
  startWorker?: (tracker: ExecutionTracker) => Promise<Queue>;
  /** Each task writes a booking. */
  writesBookings?: boolean;
}

export const createEmptyHandlers = (tracker: ExecutionTracker): TaskHandlers => ({
  run({ n: index }) {
    tracker.recordStart();
    tracker.recordEnd(index);
  },
});

export const createBookingHandlers = (tracker: ExecutionTracker): TaskHandlers => ({
  async run(createPayload, write) {
    tracker.recordStart();
    await write([createPayload]);
    tracker.recordEnd(createPayload.n);
  },
});

/** Enqueues the backlog with no worker running, then starts a worker and measures its throughput. */
export async function measureDrain(trial: Trial<Backlog>, plan: DrainPlan = {}): Promise<Measurements> {
  const { work = plan.writesBookings ? createBookingHandlers : createEmptyHandlers, options } = plan;
  const tracker = new ExecutionTracker(trial.applyScale(trial.params.tasks));
  await enqueueBacklog(trial, tracker.count, plan);
  await trial.database.analyze();

  const startWorker = (): Promise<Queue> =>
    plan.startWorker?.(tracker) ?? trial.openQueue({ ...options, work: work(tracker) });
  const { rate, worker } = await timeDrain(trial, tracker, startWorker);
  if (worker.countFinished) assert.equal(await worker.countFinished(), tracker.count, 'finished tasks in the store');
  await worker.close();
  tracker.assertRanOnce();
  if (plan.writesBookings) assert.equal(await trial.database.countBookings(), tracker.count, 'bookings');
  return { rate };
}

export async function enqueueBacklog(
  trial: Trial,
  taskCount: number,
  { task = createPlainTask, enqueueBatchSize, options }: DrainPlan = {},
): Promise<void> {
  const producer = await trial.openQueue({ ...options, url: trial.config.urls.direct });
  await enqueueInBatches(producer, taskCount, task, enqueueBatchSize);
  await producer.close();
}

/** Measures from the start of the first handler until the store reports that all tasks are finished. */
export async function timeDrain<Q extends Queue>(
  trial: Trial,
  tracker: ExecutionTracker,
  startWorker: () => Promise<Q>,
  isDrained: (worker: Q) => Promise<boolean> = async (worker) => (await worker.countUnfinished(1)) === 0,
): Promise<{ rate: number; worker: Q }> {
  gc!();
  const stopProfiles = await trial.startProfiles();
  const worker = await startWorker();
  await tracker.allEnded;
  const endMs = await waitUntil(() => isDrained(worker));
  await stopProfiles(tracker.count);
  return { rate: getRatePerSecond(tracker.count, endMs - tracker.firstStartMs!), worker };
}
