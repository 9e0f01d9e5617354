import assert from 'node:assert/strict';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { loadHandlerProvider, openOurQueue } from '../queues/ours/load.ts';
import { TASK_TYPE, type NewTask } from '../queues/queue.ts';
import { createEmptyHandlers, measureDrain, type Backlog } from './drain.ts';
import { createPayload } from './tasks.ts';

export const BATCH_SIZE = 500;
const DEFAULT_GROUP_COUNT = 1000;

export function createGroupedTask(index: number, groups = DEFAULT_GROUP_COUNT): NewTask {
  return { type: TASK_TYPE, payload: createPayload(index), group: `tenant-${index % groups}` };
}

/** Measures a drain of plain tasks. If `features` is true, the worker also has an idle handler for each feature. */
export function measurePlainDrain(trial: Trial<Backlog & { features?: boolean }>): Promise<Measurements> {
  const noop = (): void => {};
  const loadFeatureHandlers = (): Promise<Awaited<ReturnType<typeof loadHandlerProvider>>[]> =>
    Promise.all([
      loadHandlerProvider('ordered', { ordered: true }, noop),
      loadHandlerProvider('capped', { globalConcurrency: { max: 2, scope: 'group' } }, noop),
      loadHandlerProvider('limited', { rateLimit: { max: 10, per: '1s' } }, noop),
      loadHandlerProvider('batched', { batch: { size: 100, wait: '1s' } }, noop),
      loadHandlerProvider('nightly', { schedule: { cron: '0 3 * * *' } }, noop),
    ]);
  return measureDrain(trial, {
    startWorker: async (tracker) =>
      openOurQueue(
        trial,
        { work: createEmptyHandlers(tracker) },
        { providers: trial.params.features ? await loadFeatureHandlers() : [] },
      ),
  });
}

export const measureBatchDrain = (trial: Trial<Backlog>): Promise<Measurements> =>
  measureDrain(trial, {
    writesBookings: true,
    work: (tracker) => ({
      run: () => assert.fail('run() was called for a single task. Expected batch.run().'),
      batch: {
        size: BATCH_SIZE,
        async run(payloads, write) {
          tracker.recordStart();
          await write(payloads);
          for (const { n: index } of payloads) tracker.recordEnd(index);
        },
      },
    }),
  });

/**
 * An enqueue batch has at most one task per group, so separate commits define the order within a group for every queue.
 */
export async function measureOrderedDrain(trial: Trial<Backlog & { groups?: number }>): Promise<Measurements> {
  const { groups = DEFAULT_GROUP_COUNT } = trial.params;
  const nextPositionByGroup = new Uint32Array(groups);
  let outOfOrderCount = 0;
  const measurements = await measureDrain(trial, {
    task: (index) => createGroupedTask(index, groups),
    enqueueBatchSize: Math.min(groups, DEFAULT_GROUP_COUNT),
    options: { ordered: true },
    work: (tracker) => ({
      run({ n: index }) {
        tracker.recordStart();
        if (nextPositionByGroup[index % groups]!++ !== Math.floor(index / groups)) outOfOrderCount++;
        tracker.recordEnd(index);
      },
    }),
  });
  assert.equal(outOfOrderCount, 0, 'tasks that ran out of order');
  return measurements;
}
