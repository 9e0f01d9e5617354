import { setTimeout as sleep } from 'node:timers/promises';
import type { BenchmarkCase, Goal, Metric } from '../harness/benchmark-case.ts';
import { getMonotonicMs, waitUntil } from '../harness/clock.ts';
import { getMedian, getPercentile, type Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import {
  RETRY_DELAY_MS,
  TASK_TYPE,
  type NewTask,
  type Payload,
  type Queue,
  type QueueOptions,
} from '../queues/queue.ts';
import { createPayload, createPlainTask, ExecutionTracker } from './tasks.ts';

interface LatencyPlan {
  sampleCount: number;
  /** The number of initial tasks that are excluded from the samples. */
  warmUpCount: number;
  /** The mean interval between two enqueues. */
  intervalMs: number;
  options?: Partial<QueueOptions>;
  createTask(index: number): NewTask;
  /** Called when a handler starts. */
  getLatencyMs(taskPayload: Payload, worker: Queue): number;
}

/** A subprocess enqueues tasks at a low rate, and an otherwise idle worker records the latency of each task. */
function createLatencyScenario(plan: LatencyPlan): Pick<BenchmarkCase, 'measure' | 'prepareSubprocess'> {
  const getTaskCount = (trial: Trial): number => plan.warmUpCount + trial.applyScale(plan.sampleCount);
  return {
    async measure(trial): Promise<Measurements> {
      const tracker = new ExecutionTracker(getTaskCount(trial));
      const samples: number[] = [];
      const recordSample = (taskPayload: Payload): void => {
        const latencyMs = plan.getLatencyMs(taskPayload, worker);
        if (taskPayload.n >= plan.warmUpCount) samples.push(latencyMs);
        tracker.recordEnd(taskPayload.n);
      };
      const worker = await trial.openQueue({ ...plan.options, work: { run: recordSample } });
      const produce = await trial.fork('producer');
      const stopProfiles = await trial.startProfiles();
      await produce();
      await tracker.allEnded;
      await waitUntil(async () => (await worker.countUnfinished(1)) === 0);
      await stopProfiles(tracker.count);
      await worker.close();
      tracker.assertRanOnce();
      return { median: getMedian(samples), p99: getPercentile(samples, 0.99) };
    },

    async prepareSubprocess(trial) {
      const producer = await trial.openQueue(plan.options);
      return async () => {
        for (let index = 0; index < getTaskCount(trial); index++) {
          await producer.enqueue(plan.createTask(index));
          // The jitter prevents arrivals from synchronizing with a timer of the queue.
          await sleep(plan.intervalMs * (0.5 + ((index * 0.618) % 1)));
        }
        await producer.close();
        return {};
      };
    },
  };
}

/** Measures from the `enqueue` call to the start of the handler. */
export const latencyScenario = createLatencyScenario({
  sampleCount: 400,
  warmUpCount: 100,
  intervalMs: 4,
  createTask: (index) => ({ type: TASK_TYPE, payload: { ...createPayload(index), at: getMonotonicMs() } }),
  getLatencyMs: ({ at }) => getMonotonicMs() - at!,
});

/** Measures from a task's `runAt` to the start of the handler. */
export const scheduledLatenessScenario = createLatencyScenario({
  sampleCount: 100,
  warmUpCount: 0,
  intervalMs: 10,
  createTask(index) {
    // The times are unordered, so that a new task is often due before all tasks that the worker already knows.
    const at = Date.now() + 200 + ((index * 379) % 1000);
    return { type: TASK_TYPE, payload: { ...createPayload(index), at }, runAt: new Date(at) };
  },
  getLatencyMs: ({ at }) => Date.now() - at!,
});

const failureTimeByIndex = new Map<number, number>();

/** Measures from the end of the backoff after the first attempt to the start of the second attempt. */
export const retryLatenessScenario = createLatencyScenario({
  sampleCount: 100,
  warmUpCount: 0,
  intervalMs: 8,
  options: { failures: 'retried' },
  createTask: createPlainTask,
  getLatencyMs({ n: index }, { retryDelayMs = RETRY_DELAY_MS }) {
    const failureTimeMs = failureTimeByIndex.get(index);
    if (failureTimeMs !== undefined) return getMonotonicMs() - failureTimeMs - retryDelayMs;
    failureTimeByIndex.set(index, getMonotonicMs());
    throw new Error('The first attempt fails');
  },
});

export const createLatencyMetrics = (medianGoals: Goal[], p99Goals: Goal[]): Metric[] => [
  { key: 'median', label: 'median', unit: 'ms', better: 'lower', goals: medianGoals },
  { key: 'p99', label: '99th percentile', unit: 'ms', better: 'lower', goals: p99Goals },
];
