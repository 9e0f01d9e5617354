import assert from 'node:assert/strict';
import { getMonotonicMs, getRatePerSecond } from '../harness/clock.ts';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { runConcurrentLoops } from '../queues/loops.ts';
import { createArray, createPlainTask, ENQUEUE_BATCH_SIZE } from './tasks.ts';

const WARM_UP_MS = 400;
const MEASURE_MS = 1000;

export interface EnqueuePlan {
  callers: number;
  /** With `keyed`, each task has a unique key, and every fourth task repeats the previous key. */
  call: 'single' | 'batch' | 'transaction' | 'keyed';
}

/** Each caller enqueues again as soon as its previous call resolves. No worker is running. */
export async function measureEnqueue(trial: Trial, { callers, call }: EnqueuePlan): Promise<Measurements> {
  const queue = await trial.openQueue({ keyed: call === 'keyed' });
  let enqueuedCount = 0;
  const enqueueNext = {
    single: () => queue.enqueue(createPlainTask(enqueuedCount++)),
    batch: () => queue.enqueueMany(createArray(ENQUEUE_BATCH_SIZE, () => createPlainTask(enqueuedCount++))),
    transaction: () => queue.enqueueInTransaction!(createPlainTask(enqueuedCount++)),
    keyed: () =>
      queue.enqueue({
        uniqueKey: `order-${enqueuedCount % 4 === 3 ? enqueuedCount - 1 : enqueuedCount}`,
        ...createPlainTask(enqueuedCount++),
      }),
  }[call];
  const enqueueForDuration = async (durationMs: number): Promise<{ tasks: number; rate: number }> => {
    const [startMs, initialCount] = [getMonotonicMs(), enqueuedCount];
    await runConcurrentLoops(callers, async () => {
      await enqueueNext();
      return getMonotonicMs() - startMs < durationMs;
    });
    return {
      tasks: enqueuedCount - initialCount,
      rate: getRatePerSecond(enqueuedCount - initialCount, getMonotonicMs() - startMs),
    };
  };

  await enqueueForDuration(trial.applyScale(WARM_UP_MS));
  const stopProfiles = await trial.startProfiles();
  const { tasks, rate } = await enqueueForDuration(trial.applyScale(MEASURE_MS));
  await stopProfiles(tasks);
  assert.equal(
    await queue.countUnfinished(),
    call === 'keyed' ? enqueuedCount - Math.floor(enqueuedCount / 4) : enqueuedCount,
    'stored tasks',
  );
  await queue.close();
  return { rate };
}
