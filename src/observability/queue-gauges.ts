import type { BatchObservableResult, Meter } from '@opentelemetry/api';
import type { QueueStats } from '../stats/stats.types.js';
import { getQueueStats } from '../stats/queue-stats.js';
import { waitAtMost } from '../core/deadline-timer.js';
import type { QueueRuntime } from '../core/queue-runtime.js';

const STATES = ['ready', 'scheduled', 'blocked', 'processing', 'error'] as const;
/** The minimum time between two reads of the database, regardless of the number of collectors. */
const STATS_CACHE_MS = 10_000;
/** Limits how long an unresponsive database can delay the collection of the app's other metrics. */
const STATS_TIMEOUT_MS = 2_000;

/** Registers gauges of the whole queue, which every process reports. The database is read only during a collection. */
export function registerQueueGauges(meter: Meter, queue: QueueRuntime): void {
  const createGauge = (name: string, description: string, unit?: string) =>
    meter.createObservableGauge(`task_queue.${name}`, { description, unit });
  const tasks = createGauge('tasks', 'Tasks in each state; large counts are estimates');
  const oldestDue = createGauge('oldest_due.seconds', 'How long the oldest ready task has been due', 's');
  const workers = createGauge('workers', 'Live workers that handle the type');
  const paused = createGauge('paused', '1 while the type is paused');
  const gauges = [tasks, oldestDue, workers, paused];

  const readStats = createCachedStatsReader(queue);
  // The SDK repeats the last value of a series that is no longer reported, so a type that disappears reports zeros.
  const knownTypes = new Set<string>();
  const observe = async (result: BatchObservableResult): Promise<void> => {
    const stats = await readStats();
    if (!stats) return;
    const statsByType = new Map(stats.types.map((typeStats) => [typeStats.type, typeStats]));
    for (const type of statsByType.keys()) knownTypes.add(type);
    for (const type of knownTypes) {
      const typeStats = statsByType.get(type);
      for (const state of STATES) result.observe(tasks, typeStats?.counts[state] ?? 0, { type, state });
      result.observe(oldestDue, (typeStats?.oldestDueMs ?? 0) / 1_000, { type });
      result.observe(workers, typeStats?.workers ?? 0, { type });
      result.observe(paused, typeStats?.paused ? 1 : 0, { type });
    }
  };
  meter.addBatchObservableCallback(observe, gauges);
  queue.beforeClose(() => meter.removeBatchObservableCallback(observe, gauges));
}

/** Runs at most one read at a time. While the database is slow or failing, the reader returns the previous result. */
function createCachedStatsReader(queue: QueueRuntime): () => Promise<QueueStats | undefined> {
  let cachedStats: QueueStats | undefined;
  let refreshing = Promise.resolve();
  let expiresAt = 0;
  const refresh = async (): Promise<void> => {
    expiresAt = Infinity;
    cachedStats = await queue
      .open()
      .then(getQueueStats)
      .catch(() => cachedStats);
    expiresAt = performance.now() + STATS_CACHE_MS;
  };
  return async () => {
    if (performance.now() >= expiresAt) refreshing = refresh();
    await waitAtMost(STATS_TIMEOUT_MS, refreshing);
    return cachedStats;
  };
}
