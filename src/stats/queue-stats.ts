import { COUNT_KINDS, type TypeCount } from '../core/store/admin.store.js';
import type { Activity } from '../core/store/maintenance.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { Counts, TaskStats, QueueStats } from './stats.types.js';
import { getLiveWorkers } from './workers.js';

const WINDOW_MINUTES = 5;
const WINDOW_MS = WINDOW_MINUTES * 60_000;

export async function getQueueStats(store: TaskStore): Promise<QueueStats> {
  // The queries run in sequence, so that a polling dashboard uses only one connection at a time.
  const counts = await store.admin.countTasks();
  const activity = await store.admin.sumActivity(WINDOW_MS);
  const paused = new Set(await store.admin.listPausedTypes());
  const liveWorkers = await getLiveWorkers(store);
  const now = await store.schedules.getTime();

  const countsByType = Map.groupBy(counts, ({ type }) => type);
  const activityByType = Map.groupBy(activity, ({ type }) => type);
  const types = new Set([...countsByType.keys(), ...activityByType.keys(), ...paused, ...liveWorkers.handlers.keys()]);
  return {
    windowMs: WINDOW_MS,
    workers: liveWorkers.size,
    total: computeStats(counts, activity, now),
    types: [...types].sort().map((type) => ({
      type,
      paused: paused.has(type),
      workers: liveWorkers.handlers.get(type)?.length ?? 0,
      ...computeStats(countsByType.get(type) ?? [], activityByType.get(type) ?? [], now),
    })),
  };
}

function computeStats(countRows: TypeCount[], activity: Activity[], now: Date): TaskStats {
  const counts = Object.fromEntries(COUNT_KINDS.map((kind) => [kind, 0])) as Counts;
  for (const { kind, count } of countRows) counts[kind] += count;
  const dueDurationsMs = countRows.flatMap(({ kind, oldest }) =>
    kind === 'ready' && oldest ? Math.max(0, +now - +oldest) : [],
  );

  const getSum = (field: Exclude<keyof Activity, 'type'>): number =>
    activity.reduce((total, row) => total + row[field], 0);
  const attemptCount = getSum('completed') + getSum('failed');
  const getMean = (total: number): number | null => (attemptCount > 0 ? total / attemptCount : null);
  return {
    counts,
    estimated: COUNT_KINDS.filter((kind) => countRows.some((row) => row.kind === kind && row.estimated)),
    oldestDueMs: getMax(dueDurationsMs),
    completedPerMinute: getSum('completed') / WINDOW_MINUTES,
    failedPerMinute: getSum('failed') / WINDOW_MINUTES,
    failureRate: getMean(getSum('failed')),
    meanRunMs: getMean(getSum('runMs')),
    maxRunMs: attemptCount > 0 ? getMax(activity.map((row) => row.maxRunMs)) : null,
    meanWaitMs: getMean(getSum('waitMs')),
  };
}

function getMax(values: number[]): number | null {
  return values.length > 0 ? values.reduce((a, b) => Math.max(a, b)) : null;
}
