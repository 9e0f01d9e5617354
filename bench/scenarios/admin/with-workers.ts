import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { getMonotonicMs, getRatePerSecond, waitUntil } from '../../harness/clock.ts';
import type { Measurements } from '../../harness/statistics.ts';
import type { Trial } from '../../harness/trial.ts';
import { loadHandlerProvider, openOurQueue } from '../../queues/ours/load.ts';
import { TASK_TYPE } from '../../queues/queue.ts';
import { createEmptyHandlers, enqueueBacklog, timeDrain, type Backlog } from '../drain.ts';
import { ExecutionTracker } from '../tasks.ts';
import { openAdmin } from './open.ts';

const PROBE_INTERVAL_MS = 20;

export interface DashboardDrainParams extends Backlog {
  dashboard: boolean;
}

export async function measureDashboardDrain(trial: Trial<DashboardDrainParams>): Promise<Measurements> {
  const tracker = new ExecutionTracker(trial.applyScale(trial.params.tasks));
  await enqueueBacklog(trial, tracker.count);
  await trial.database.analyze();
  const closeDashboard = trial.params.dashboard ? await trial.fork('dashboard') : undefined;
  const { rate, worker } = await timeDrain(trial, tracker, () =>
    trial.openQueue({ work: createEmptyHandlers(tracker) }),
  );
  await closeDashboard?.();
  await worker.close();
  tracker.assertRanOnce();
  return { rate };
}

/** Polls the same endpoints as the dashboard's overview, at the same intervals. */
export async function prepareDashboardPolling(trial: Trial): Promise<() => Promise<Measurements>> {
  const { admin } = await openAdmin(trial);
  const poll = async (intervalMs: number, read: () => Promise<unknown>): Promise<never> => {
    for (;;) await read().then(() => sleep(intervalMs));
  };
  const pollers = [
    poll(3_000, () => admin.stats()),
    poll(10_000, () => admin.series()),
    poll(10_000, () => admin.failures()),
  ];
  return () => Promise.race([...pollers, Promise.resolve({})]);
}

/**
 * A subprocess retries every task, while this process runs them and measures the latency of high-priority probe tasks.
 */
export async function measureBulkRetry(trial: Trial<Backlog>): Promise<Measurements> {
  const tracker = new ExecutionTracker(trial.applyScale(trial.params.tasks));
  await enqueueBacklog(trial, tracker.count);
  let shouldFail = true;
  const probeLatenciesMs: number[] = [];
  const probe = await loadHandlerProvider(
    'probe',
    {},
    (sentAt: number) => void probeLatenciesMs.push(getMonotonicMs() - sentAt),
  );
  const work = {
    run({ n: index }: { n: number }): void {
      if (shouldFail) throw new Error('The mail server is down');
      tracker.recordEnd(index);
    },
  };
  const worker = await openOurQueue(trial, { work, failures: 'final' }, { providers: [probe] });
  await waitUntil(async () => (await worker.countUnfinished(1)) === 0, 100);
  shouldFail = false;

  const retryResult = (await trial.fork('admin'))();
  let probeCount = 0;
  while (tracker.endedCount < tracker.count) {
    await worker.tasks.enqueue('probe', getMonotonicMs(), { priority: 1 });
    probeCount++;
    await sleep(PROBE_INTERVAL_MS);
  }
  const { rate, count } = await retryResult;
  await waitUntil(async () => probeLatenciesMs.length === probeCount);
  await worker.close();
  assert.equal(count, tracker.count, 'retried tasks');
  tracker.assertRanOnce();
  return { rate: rate!, maxLatency: Math.max(...probeLatenciesMs) };
}

export async function prepareBulkRetry(trial: Trial): Promise<() => Promise<Measurements>> {
  const { admin } = await openAdmin(trial);
  return async () => {
    const startMs = getMonotonicMs();
    const { count } = await admin.retryMany({ type: TASK_TYPE });
    return { count, rate: getRatePerSecond(count, getMonotonicMs() - startMs) };
  };
}
