import type { AdminStore } from '../../../core/store/admin.store.js';
import { readEndedTimeline, sumActivity } from '../activity.js';
import { getDistinct, getIds } from '../batches.js';
import type { StoreContext } from '../context.js';
import { toSchedule } from '../schedule.store.js';
import { SUMMARY_PROJECTION, toSummary } from '../task-mapping.js';
import { readTasks } from '../task-queries.js';
import { listRetryCandidates, removeTasks, requeueTasks, runTasksNow } from './changes.js';
import { TaskCounter } from './counts.js';
import { runDiagnostics } from './diagnose.js';
import { getLimitUsage, inspectTask } from './inspect.js';
import { listNewestErrors, scanTasks } from './scan.js';

export function createAdminStore(db: StoreContext): AdminStore {
  const counter = new TaskCounter(db);
  return {
    scan: (request) => scanTasks(db, request),
    listNewestErrors: (request) => listNewestErrors(db, request),
    getSummaries: async (ids) =>
      (await readTasks(db, getDistinct(ids), SUMMARY_PROJECTION, db.longTimeout)).map(toSummary),
    inspect: (id, dependencyLimit) => inspectTask(db, id, dependencyLimit),
    getLimitUsage: (type, group) => getLimitUsage(db, type, group),
    countTasks: () => counter.countAll(),
    sumActivity: (windowMs) => sumActivity(db, windowMs),
    async getTimeline(request) {
      const [ended, unfinished] = await Promise.all([readEndedTimeline(db, request), counter.countByDueTime(request)]);
      return { ended, unfinished };
    },
    listRetryCandidates: (ids) => listRetryCandidates(db, ids),
    requeue: (tasks) => requeueTasks(db, tasks),
    runNow: (ids) => runTasksNow(db, ids),
    remove: (ids) => removeTasks(db, ids),
    async setTypePaused(type, paused) {
      const update = paused ? { $set: { paused } } : ({ $unset: { paused: true } } as const);
      const result = await db.typeStates.updateOne({ _id: type }, update, { ...db.longTimeout, upsert: paused });
      if (!paused) db.notifier.publish({ types: [type] });
      return result.modifiedCount + result.upsertedCount > 0;
    },
    listPausedTypes: async () =>
      getIds(await db.typeStates.find({ paused: true }, { ...db.shortTimeout, sort: { _id: 1 } }).toArray()),
    async listSchedules({ name, after = '', limit }) {
      const cursor = db.schedules.find({ _id: name ?? { $gt: after } }, { ...db.longTimeout, sort: { _id: 1 }, limit });
      return (await cursor.toArray()).map(toSchedule);
    },
    async setSchedulePaused(name, paused) {
      const { modifiedCount } = await db.schedules.updateOne({ _id: name }, { $set: { paused } }, db.longTimeout);
      if (!paused) db.notifier.publish({ dueInMs: 0 });
      return modifiedCount > 0;
    },
    diagnose: () => runDiagnostics(db),
  };
}
