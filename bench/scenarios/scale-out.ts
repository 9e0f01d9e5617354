import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BenchmarkCase } from '../harness/benchmark-case.ts';
import { getRatePerSecond, waitUntil } from '../harness/clock.ts';
import { getMean, getSum } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { createArray, createPlainTask, enqueueInBatches, ExecutionTracker } from './tasks.ts';

const HANDLER_MS = 50;
const TASKS_PER_PROCESS = 2500;
const POLL_INTERVAL_MS = 10;

export interface ScaleOutParams {
  processes: number;
}

const getTaskCount = (trial: Trial<ScaleOutParams>): number =>
  trial.applyScale(TASKS_PER_PROCESS) * trial.params.processes;

/** The workers are idle when the tasks arrive. The count and the index sum of the tasks that they ran are verified. */
export const scaleOutScenario: Pick<BenchmarkCase<ScaleOutParams>, 'measure' | 'prepareSubprocess'> = {
  async measure(trial) {
    const taskCount = getTaskCount(trial);
    const producer = await trial.openQueue();
    const workers = await Promise.all(createArray(trial.params.processes, () => trial.fork('worker')));
    await enqueueInBatches(producer, taskCount, createPlainTask);
    const endMs = await waitUntil(async () => (await producer.countUnfinished(1)) === 0, POLL_INTERVAL_MS);
    const reports = await Promise.all(workers.map((requestReport) => requestReport()));
    await producer.close();

    const endedCounts = reports.map(({ endedCount }) => endedCount!);
    assert.equal(getSum(endedCounts), taskCount, 'tasks that ran');
    assert.equal(
      getSum(reports.map(({ indexSum }) => indexSum!)),
      (taskCount * (taskCount - 1)) / 2,
      'sum of the task indexes',
    );
    const startMs = Math.min(...reports.flatMap(({ firstStartMs }) => firstStartMs ?? []));
    return {
      rate: getRatePerSecond(taskCount, endMs - startMs),
      evenness: (Math.min(...endedCounts) / getMean(endedCounts)) * 100,
    };
  },

  async prepareSubprocess(trial) {
    const tracker = new ExecutionTracker(getTaskCount(trial));
    let indexSum = 0;
    const worker = await trial.openQueue({
      work: {
        async run({ n: index }) {
          tracker.recordStart();
          await sleep(HANDLER_MS);
          indexSum += index;
          tracker.recordEnd(index);
        },
      },
    });
    return async () => {
      await worker.close();
      return {
        endedCount: tracker.endedCount,
        indexSum,
        ...(tracker.firstStartMs && { firstStartMs: tracker.firstStartMs }),
      };
    };
  },
};
