import assert from 'node:assert/strict';
import { getMonotonicMs, getRatePerSecond } from '../harness/clock.ts';
import { HARNESS_APP_NAME } from '../harness/database.ts';
import { getSum, type Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { openOurQueue } from '../queues/ours/load.ts';
import { COLLECTION, createTaskCounters, duplicateNewestRow, TABLES } from '../queues/ours/storage.ts';
import { TASK_TYPE, type NewTask } from '../queues/queue.ts';
import { createEmptyHandlers, enqueueBacklog, timeDrain, type Backlog } from './drain.ts';
import { createPayload, ExecutionTracker } from './tasks.ts';

export interface LargeTableParams extends Backlog {
  kind: 'waiting' | 'future' | 'finished';
  rowCount: number;
}

const PROFILED_TASK_COUNT = 5000;
const fillerPayload = createPayload(-1);

/**
 * Drains the same number of tasks from small tables, and again after `rowCount` filler tasks were added. Seeding is
 * slow, so all drains share one database. On PostgreSQL autovacuum is off, so until ANALYZE the statistics describe an
 * empty queue.
 */
export async function measureLargeTables(trial: Trial<LargeTableParams>): Promise<Measurements> {
  const { database } = trial;
  const tasks = trial.applyScale(trial.params.tasks);
  await drainNewTasks(trial, tasks); // This drain only warms up the process.
  if (trial.config.store === 'mongo') {
    const small = await drainNewTasks(trial, tasks);
    await insertMongoFiller(trial);
    const large = await drainLargeTable(trial, tasks);
    return { small, large, largePercent: (large / small) * 100, examined: await measureExaminedRatio(trial) };
  }

  for (const table of Object.values(TABLES))
    await database.query(`ALTER TABLE ${table} SET (autovacuum_enabled = false)`);
  await database.query('VACUUM');
  const small = await drainNewTasks(trial, tasks, { analyze: true });
  await database.query('VACUUM');
  await insertPostgresFiller(trial);
  const large = await drainLargeTable(trial, tasks);
  const analyzed = await drainLargeTable(trial, tasks, { analyze: true });
  return { small, large, analyzed, largePercent: (large / small) * 100, analyzedPercent: (analyzed / small) * 100 };
}

function createFillerTask({ kind }: LargeTableParams): NewTask {
  return {
    type: TASK_TYPE,
    payload: fillerPayload,
    ...(kind === 'future' && { runAt: new Date(Date.now() + 86_400_000) }),
  };
}

async function insertPostgresFiller(trial: Trial<LargeTableParams>): Promise<void> {
  const { kind, rowCount } = trial.params;
  if (kind !== 'finished') await enqueueBacklog(trial, 1, { task: () => createFillerTask(trial.params) });
  await duplicateNewestRow(
    trial.database,
    kind === 'finished' ? TABLES.history : TABLES.task,
    trial.applyScale(rowCount),
  );
  await trial.database.query('CHECKPOINT');
}

async function insertMongoFiller(trial: Trial<LargeTableParams>): Promise<void> {
  const rowCount = trial.applyScale(trial.params.rowCount);
  if (trial.params.kind === 'finished') await drainNewTasks(trial, rowCount);
  else await enqueueBacklog(trial, rowCount, { task: () => createFillerTask(trial.params) });
}

/** Runs `taskCount` tasks: the oldest filler tasks if they are due, and new tasks otherwise. */
async function drainLargeTable(
  trial: Trial<LargeTableParams>,
  taskCount: number,
  { analyze = false } = {},
): Promise<number> {
  if (trial.params.kind !== 'waiting') return drainNewTasks(trial, taskCount, { analyze });
  if (analyze) await trial.database.analyze();
  return drainOldestTasks(trial, taskCount);
}

async function drainNewTasks(
  trial: Trial<LargeTableParams>,
  taskCount: number,
  { analyze = false } = {},
): Promise<number> {
  await enqueueBacklog(trial, taskCount);
  if (analyze) await trial.database.analyze();
  const tracker = new ExecutionTracker(taskCount);
  // Future filler tasks stay unfinished and finished ones are slow to count, so `kind` selects the counter.
  const { countFinished, countUnfinished } = await createTaskCounters(trial.getQueueOptions());
  const expectedFinishedCount = trial.params.kind === 'future' ? (await countFinished()) + taskCount : undefined;
  const isDrained = async (): Promise<boolean> =>
    expectedFinishedCount === undefined
      ? (await countUnfinished(1)) === 0
      : (await countFinished()) >= expectedFinishedCount;
  const { rate, worker } = await timeDrain(
    trial,
    tracker,
    () => openOurQueue(trial, { work: createEmptyHandlers(tracker) }),
    isDrained,
  );
  await worker.close();
  tracker.assertRanOnce();
  return rate;
}

/**
 * The queue never empties, so the rate uses the store's finished count at the time when `taskCount` handlers have
 * ended.
 */
async function drainOldestTasks(trial: Trial<LargeTableParams>, taskCount: number): Promise<number> {
  const { countFinished } = await createTaskCounters(trial.getQueueOptions());
  const initialCount = await countFinished();
  const tracker = new ExecutionTracker(taskCount);
  const stopProfiles = await trial.startProfiles();
  const worker = await openOurQueue(trial, { work: createEmptyHandlers(tracker) });
  await tracker.allEnded;
  const endMs = getMonotonicMs();
  const rate = getRatePerSecond((await countFinished()) - initialCount, endMs - tracker.firstStartMs!);
  await stopProfiles(tracker.endedCount);
  await worker.close();
  assert.equal((await countFinished()) - initialCount, tracker.endedCount, 'finished tasks in the store');
  return rate;
}

/** Returns the documents or index keys that the queue's operations examined, per document returned or modified. */
async function measureExaminedRatio(trial: Trial<LargeTableParams>): Promise<number> {
  const { mongo } = trial.database;
  await mongo.createCollection('system.profile', { capped: true, size: 256 * 2 ** 20 });
  await mongo.command({ profile: 2 });
  await drainLargeTable(trial, trial.applyScale(PROFILED_TASK_COUNT));
  await mongo.command({ profile: 0 });
  const operations = await mongo
    .collection('system.profile')
    .find({ ns: `${mongo.databaseName}.${COLLECTION}`, appName: { $ne: HARNESS_APP_NAME } })
    .toArray();
  const examined = operations.map(({ docsExamined = 0, keysExamined = 0 }) => Math.max(docsExamined, keysExamined));
  const returnedOrModified = operations.map(({ nreturned = 0, nMatched = 0, ndeleted = 0 }) =>
    Math.max(nreturned, nMatched, ndeleted),
  );
  return getSum(examined) / getSum(returnedOrModified);
}
