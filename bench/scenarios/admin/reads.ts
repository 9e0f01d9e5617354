import assert from 'node:assert/strict';
import type { TaskAdminService, TaskQuery } from 'nestjs-task-queue/admin';
import { getMonotonicMs } from '../../harness/clock.ts';
import { getMedian, getSum, type Measurements } from '../../harness/statistics.ts';
import type { Trial } from '../../harness/trial.ts';
import { RARE_TASK_COUNT, type Dataset } from './dataset.ts';
import { fillMongo } from './fill-mongo.ts';
import { fillPostgres } from './fill-postgres.ts';
import { openAdmin } from './open.ts';

const REPETITION_COUNT = 5;

type Read = () => Promise<unknown>;

function createReads(admin: TaskAdminService, ids: string[], total: number): Record<string, Read[]> {
  const createListRead =
    (query: TaskQuery, expectedCount?: number): Read =>
    async () => {
      const { tasks } = await admin.list(query);
      assert(
        expectedCount === undefined ? tasks.length > 0 : tasks.length === expectedCount,
        `list(${JSON.stringify(query)}) returned ${tasks.length} tasks. Expected ${expectedCount ?? 'at least 1'}.`,
      );
    };
  const readStats: Read = async () => {
    const reportedCount = getSum(Object.values((await admin.stats()).total.counts));
    assert(
      Math.abs(reportedCount / total - 1) < 0.15,
      `stats() reported ${reportedCount} tasks. Expected ${total}, within 15%.`,
    );
  };
  return {
    status: [
      ...['', 'pending', 'completed', 'error', 'cancelled', 'completed,error,cancelled'].map((status) =>
        createListRead(status ? { status } : {}, 50),
      ),
      createListRead({ status: 'processing' }, 0),
    ],
    type: [
      createListRead({ type: 'type0' }, 50),
      createListRead({ type: 'type0', status: 'error' }),
      createListRead({ type: 'type199', status: 'completed' }),
      createListRead({ type: 'rare' }, 2 * RARE_TASK_COUNT),
      createListRead({ type: 'absent' }, 0),
    ],
    ref: [
      createListRead({ refTable: 'order', refId: '44' }, 2),
      createListRead({ refId: '44' }, 2),
      createListRead({ group: 'tenant5' }),
    ],
    task: ids.map((id) => () => admin.get(id)),
    stats: [readStats],
    failures: [async () => assert((await admin.failures()).groups.length > 0)],
    search: [createListRead({ error: 'no such text' }, 0), createListRead({ error: 'mailbox' })],
    series: [() => admin.series(), () => admin.series({ type: 'type0' })],
    day: [() => admin.series({ window: '24h' })],
  };
}

/**
 * Reports the median duration of the slowest read of each metric. On PostgreSQL, the reads run before and after
 * ANALYZE.
 */
export async function measureReads(trial: Trial<Dataset>): Promise<Measurements> {
  const dataset = {
    finishedCount: trial.applyScale(trial.params.finishedCount),
    waitingCount: trial.applyScale(trial.params.waitingCount),
  };
  const app = await openAdmin(trial);
  const { admin } = app;
  const isPostgres = trial.config.store === 'postgres';
  await (isPostgres ? fillPostgres(trial.database, dataset) : fillMongo(trial.database.mongo, dataset));
  const ids = (await admin.list({ refId: '44' })).tasks.map(({ id }) => id);

  const measurements: Measurements = {};
  const measureAll = async (): Promise<void> => {
    for (const [key, metricReads] of Object.entries(
      createReads(admin, ids, dataset.finishedCount + dataset.waitingCount),
    )) {
      for (const read of metricReads) measurements[key] = Math.max(measurements[key] ?? 0, await measureMedianMs(read));
    }
  };
  await measureAll();
  if (isPostgres) await trial.database.analyze().then(measureAll);
  await app.close();
  return measurements;
}

export async function measureMedianMs(read: Read): Promise<number> {
  const durationsMs: number[] = [];
  while (durationsMs.length < REPETITION_COUNT) {
    const startMs = getMonotonicMs();
    await read();
    durationsMs.push(getMonotonicMs() - startMs);
  }
  return getMedian(durationsMs);
}
