import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { getMonotonicMs } from '../harness/clock.ts';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { forEachConcurrently } from '../queues/loops.ts';
import { loadHandlerProvider, openOurQueue } from '../queues/ours/load.ts';
import { POOL_SIZE, TASK_TYPE } from '../queues/queue.ts';
import { createEmptyHandlers, timeDrain, type Backlog } from './drain.ts';
import { createArray, createPayload, createPlainTask, enqueueInBatches, ExecutionTracker } from './tasks.ts';

const getMicrosecondsPerItem = (durationMs: number, count: number): number => (durationMs * 1000) / count;

/** Enqueues a task that depends on all the others, and drains until that task starts. */
export async function measureFanIn(trial: Trial<Backlog>): Promise<Measurements> {
  const tracker = new ExecutionTracker(trial.applyScale(trial.params.tasks));
  const producer = await openOurQueue(trial);
  const after: string[] = [];
  const idCollector = {
    enqueueMany: async (batch: ReturnType<typeof createPlainTask>[]) =>
      after.push(...(await producer.tasks.enqueueMany(batch)).map(({ id }) => id)),
  };
  await enqueueInBatches(idCollector, tracker.count, createPlainTask);
  const enqueueStart = getMonotonicMs();
  await producer.tasks.enqueue('summary', {}, { after });
  const enqueueMs = getMonotonicMs() - enqueueStart;
  await producer.close();
  await trial.database.analyze();

  const endedBeforeSummary: number[] = [];
  const summary = await loadHandlerProvider('summary', {}, () => void endedBeforeSummary.push(tracker.endedCount));
  const { rate, worker } = await timeDrain(
    trial,
    tracker,
    () => openOurQueue(trial, { work: createEmptyHandlers(tracker) }, { providers: [summary] }),
    async () => endedBeforeSummary.length > 0,
  );
  await worker.close();
  tracker.assertRanOnce();
  assert.deepEqual(endedBeforeSummary, [tracker.count], 'parents that had ended when the summary ran');
  return { create: getMicrosecondsPerItem(enqueueMs, tracker.count), run: 1e6 / rate };
}

/** Creates schedules that each have one due occurrence, then starts a worker. */
export async function measureSchedules(trial: Trial<Backlog>): Promise<Measurements> {
  const leadSeconds = 2;
  const tracker = new ExecutionTracker(trial.applyScale(trial.params.tasks));
  const producer = await openOurQueue(trial);
  const startMs = getMonotonicMs();
  await forEachConcurrently(POOL_SIZE, createArray(tracker.count, createPayload), (taskPayload) => {
    const occurrence = new Date(Date.now() + leadSeconds * 1000);
    const cron = `${occurrence.getUTCSeconds()} ${occurrence.getUTCMinutes()} * * * *`;
    return producer.tasks.schedule(`report-${taskPayload.n}`, { type: TASK_TYPE, cron, payload: taskPayload });
  });
  const createMs = getMonotonicMs() - startMs;
  await producer.close();
  await sleep(leadSeconds * 1000);

  const { rate, worker } = await timeDrain(trial, tracker, () =>
    trial.openQueue({ work: createEmptyHandlers(tracker) }),
  );
  await worker.close();
  tracker.assertRanOnce();
  return { create: getMicrosecondsPerItem(createMs, tracker.count), run: 1e6 / rate };
}
