import { setTimeout as sleep } from 'node:timers/promises';
import { getMonotonicMs, getRatePerSecond, waitUntil } from '../harness/clock.ts';
import { getMean, type Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { formatNumber } from '../report/metrics.ts';
import { createEmptyHandlers } from './drain.ts';
import { measureHeapMegabytes } from './footprint.ts';
import { createArray, createPlainTask, ExecutionTracker } from './tasks.ts';

const SAMPLE_COUNT = 20;
const ENQUEUE_BATCH_SIZE = 100;
const MAX_BACKLOG = 5000;

interface Sample {
  rate: number;
  heap: number;
  size: number;
}

/**
 * Enqueues `targetRate` tasks per second and pauses at `MAX_BACKLOG`, so a queue that cannot keep up reports a lower
 * rate. History is retained for the duration of one sample.
 */
async function sustainLoad(
  trial: Trial,
  targetRate: number,
  beforeSample?: (index: number) => Promise<void>,
): Promise<Sample[]> {
  const seconds = trial.config.soakSeconds;
  const tracker = new ExecutionTracker(Math.ceil(targetRate * seconds) + ENQUEUE_BATCH_SIZE);
  const queue = await trial.openQueue({
    work: createEmptyHandlers(tracker),
    retentionSeconds: Math.ceil(seconds / SAMPLE_COUNT),
  });
  const stopProfiles = await trial.startProfiles();
  const samples: Sample[] = [];
  let enqueuedCount = 0;
  for (let index = 0; index < SAMPLE_COUNT; index++) {
    await beforeSample?.(index);
    const [startMs, initialEnqueuedCount, initialEndedCount] = [getMonotonicMs(), enqueuedCount, tracker.endedCount];
    for (let elapsedMs = 0; elapsedMs < (seconds * 1000) / SAMPLE_COUNT; elapsedMs = getMonotonicMs() - startMs) {
      const isBatchDue = enqueuedCount - initialEnqueuedCount + ENQUEUE_BATCH_SIZE <= (targetRate * elapsedMs) / 1000;
      if (isBatchDue && enqueuedCount - tracker.endedCount < MAX_BACKLOG)
        await queue.enqueueMany(createArray(ENQUEUE_BATCH_SIZE, () => createPlainTask(enqueuedCount++)));
      else await sleep(1);
    }
    const rate = getRatePerSecond(tracker.endedCount - initialEndedCount, getMonotonicMs() - startMs);
    const sample = { rate, heap: measureHeapMegabytes(), size: (await trial.database.getSizeBytes()) / 2 ** 20 };
    console.error(
      `    ${index + 1}/${SAMPLE_COUNT}: ${formatNumber(rate)} tasks/s, heap ${formatNumber(sample.heap)} MB, database ${formatNumber(sample.size)} MB`,
    );
    samples.push(sample);
  }
  await waitUntil(async () => (await queue.countUnfinished(1)) === 0, 100);
  await stopProfiles(enqueuedCount);
  await queue.close();
  tracker.assertRanOnce(enqueuedCount);
  return samples;
}

const getSampleMean = (samples: Sample[], key: keyof Sample, startIndex: number, endIndex?: number): number =>
  getMean(samples.slice(startIndex, endIndex).map((sample) => sample[key]));

/**
 * Compares the last quarter of the samples with the second quarter, by which time retention and vacuum have started.
 */
export async function measureSoak(trial: Trial, targetRate: number): Promise<Measurements> {
  const samples = await sustainLoad(trial, targetRate);
  const getChangePercent = (key: keyof Sample): number =>
    (getSampleMean(samples, key, 15) / getSampleMean(samples, key, 5, 10)) * 100;
  return {
    rate: getSampleMean(samples, 'rate', 15),
    ratePercent: getChangePercent('rate'),
    heapPercent: getChangePercent('heap'),
    sizePercent: getChangePercent('size'),
  };
}

/** Another session keeps a transaction open from 20% to 70% of the duration. */
export async function measureSoakWithLongTransaction(trial: Trial, targetRate: number): Promise<Measurements> {
  const [startIndex, endIndex] = [4, 14];
  const samples = await sustainLoad(trial, targetRate, async (index) => {
    if (index === startIndex)
      await trial.database.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()');
    if (index === endIndex) await trial.database.query('COMMIT');
  });
  const initialRate = getSampleMean(samples, 'rate', 1, startIndex);
  const blockedRate = getSampleMean(samples, 'rate', endIndex - 2, endIndex);
  return {
    blockedRate,
    blockedPercent: (blockedRate / initialRate) * 100,
    recoveredPercent: (getSampleMean(samples, 'rate', -2) / initialRate) * 100,
  };
}
