import type { AdminStore, TaskInspection } from '../../../core/store/admin.store.js';
import type { TaskAttempt } from '../../../core/task.js';
import { BATCH_SIZE, limitTo } from '../batches.js';
import type { StoreContext } from '../context.js';
import { IS_PENDING, type TaskDocument } from '../documents.js';
import { getParentIds, IS_DEPENDENCY } from '../edges.js';
import { SUMMARY_PROJECTION, toSummary, toTask } from '../task-mapping.js';
import { compareEnqueueOrder, readTasks } from '../task-queries.js';
import { readOldestTasks } from '../worker/candidates.js';
import { countRunning, countStarts, toLimitUsage } from '../worker/limit-usage.js';

const MIN_EDGE_READ_COUNT = 200;

type Dependencies = Pick<TaskInspection, 'dependencies' | 'dependencyCount'>;

export async function inspectTask(
  db: StoreContext,
  id: string,
  dependencyLimit: number,
): Promise<TaskInspection | undefined> {
  const [[task], now] = await Promise.all([readTasks(db, [id], { context: 0 }, db.longTimeout), db.clock.read()]);
  if (!task) return undefined;
  const blocked = task.state === 'blocked';
  return {
    task: toTask(task),
    attempts: getAttempts(task),
    retries: task.retries ?? null,
    worker: task.worker ?? null,
    blocked,
    predecessorId: (blocked && task.slot === 1 && task.follows) || null,
    ...(task.dependent ? await readDependencies(db, id, dependencyLimit) : { dependencies: [], dependencyCount: 0 }),
    now: new Date(now),
  };
}

function getAttempts({ attempts = [], state, worker, startedAt, finishedAt }: TaskDocument): TaskAttempt[] {
  if (state === 'COMPLETED') {
    attempts = [...attempts, { worker: worker!, startedAt: startedAt!, finishedAt: finishedAt!, outcome: 'completed' }];
  }
  return attempts.map((attempt) => ({ ...attempt, error: attempt.error ?? null, stack: attempt.stack ?? null }));
}

/** The index `child` has satisfied edges last, so a limited read includes a parent that blocks the task. */
async function readDependencies(db: StoreContext, child: string, limit: number): Promise<Dependencies> {
  const options = { ...db.longTimeout, hint: 'child' };
  const edgeOptions = { ...options, ...limitTo(Math.max(limit, MIN_EDGE_READ_COUNT)) };
  const [edges, dependencyCount] = await Promise.all([
    db.edges.find({ child, ...IS_DEPENDENCY }, edgeOptions).toArray(),
    db.edges.countDocuments({ child }, options),
  ]);
  const parents = await readTasks(db, getParentIds(edges), SUMMARY_PROJECTION, db.longTimeout);
  const getRank = ({ state }: TaskDocument): number => (state === 'COMPLETED' ? 1 : 0);
  parents.sort((a, b) => getRank(a) - getRank(b) || compareEnqueueOrder(a, b));
  return { dependencies: parents.slice(0, limit).sort(compareEnqueueOrder).map(toSummary), dependencyCount };
}

export async function getLimitUsage(
  db: StoreContext,
  type: string,
  group?: string,
): ReturnType<AdminStore['getLimitUsage']> {
  const [running, starts, first] = await Promise.all([
    countRunning(db, type),
    countStarts(db, type, [group ?? '']),
    group === undefined ? undefined : findOldestId(db, type, group),
  ]);
  return { ...toLimitUsage(running, starts, group), first };
}

async function findOldestId(db: StoreContext, type: string, group: string): Promise<string | undefined> {
  const tasks = (await readOldestTasks(db, type, [group])).get(group) ?? [];
  if (group === '') {
    // The default group includes the tasks that no worker has assigned to it yet.
    const options = { ...db.longTimeout, projection: { seq: 1 }, hint: 'waiting', limit: BATCH_SIZE };
    const cursor = db.tasks.find({ ...IS_PENDING, type, grouped: false }, options).sort({ priority: -1, seq: 1 });
    tasks.push(...(await cursor.toArray()));
  }
  return tasks.sort(compareEnqueueOrder)[0]?._id;
}
