import type { Pool } from 'pg';
import type { AdminStore } from '../../../core/store/admin.store.js';
import { isTaskId, queryObjects } from '../driver/sql-executor.js';
import { SCHEDULE_COLUMNS, type ScheduleRow, toSchedule } from '../schedule.store.js';
import type { StoreContext } from '../store-context.js';
import { getTimeline, sumActivity } from './activity.js';
import { AdminTransactions } from './admin-transactions.js';
import { listRetryCandidates, removeTasks, requeueTasks, runTasksNow, toNotification } from './changes.js';
import { countTasks } from './counts.js';
import { runDiagnostics } from './diagnose.js';
import { getLimitUsage, inspectTask } from './inspect.js';
import { listNewestErrors, scanTasks } from './scan.js';
import { getSummaries } from './summaries.js';

export function createAdminStore(db: StoreContext, appPool: Pool): AdminStore {
  const { quotedSchema, notifier } = db;
  const transactions = new AdminTransactions(appPool);
  return {
    scan: (request) => transactions.read((executor) => scanTasks(executor, quotedSchema, request)),
    listNewestErrors: (request) => transactions.read((executor) => listNewestErrors(executor, quotedSchema, request)),
    getSummaries: (ids) => transactions.read((executor) => getSummaries(executor, quotedSchema, ids)),
    inspect: async (id, limit) =>
      isTaskId(id) ? transactions.read((executor) => inspectTask(executor, quotedSchema, id, limit)) : undefined,
    getLimitUsage: (type, group) => transactions.read((executor) => getLimitUsage(executor, quotedSchema, type, group)),
    countTasks: () => transactions.read((executor) => countTasks(executor, quotedSchema)),
    sumActivity: (windowMs) => transactions.read((executor) => sumActivity(executor, quotedSchema, windowMs)),
    getTimeline: (request) => transactions.read((executor) => getTimeline(executor, quotedSchema, request)),
    remove: (ids) => transactions.write((executor) => removeTasks(executor, quotedSchema, ids)),
    diagnose: () => runDiagnostics(db, appPool),

    listRetryCandidates: (ids) => transactions.read((executor) => listRetryCandidates(executor, quotedSchema, ids)),

    async requeue(tasks) {
      const requeued = await transactions.write((executor) => requeueTasks(executor, quotedSchema, tasks));
      notifier.publish(toNotification(requeued));
      return requeued.map(({ id }) => id);
    },

    async runNow(ids) {
      const updated = await transactions.write((executor) => runTasksNow(executor, quotedSchema, ids));
      notifier.publish(toNotification(updated));
      return updated.map(({ id }) => id);
    },

    async setTypePaused(type, paused) {
      const changed = await db.longTimeout.queryRows(
        paused
          ? `INSERT INTO ${quotedSchema}.task_type_state AS stored (type, paused) VALUES ($1, true)
            ON CONFLICT (type) DO UPDATE SET paused = true WHERE NOT stored.paused RETURNING 1`
          : `UPDATE ${quotedSchema}.task_type_state SET paused = false WHERE type = $1 AND paused RETURNING 1`,
        [type],
      );
      if (!paused) notifier.publish({ types: [type], minTaskId: 0 });
      return changed.length > 0;
    },

    listPausedTypes: async () =>
      (await db.longTimeout.queryRows(`SELECT type FROM ${quotedSchema}.task_type_state WHERE paused`)).map(
        ([type]) => type!,
      ),

    async listSchedules({ name, after = '', limit }) {
      const rows = await queryObjects<ScheduleRow>(
        db.longTimeout,
        `SELECT ${SCHEDULE_COLUMNS} FROM ${quotedSchema}.schedule WHERE name ${name === undefined ? '>' : '='} $1 ORDER BY name LIMIT $2`,
        [name ?? after, limit],
      );
      return rows.map(toSchedule);
    },

    async setSchedulePaused(name, paused) {
      const changed = await db.appPool.queryRows(
        `UPDATE ${quotedSchema}.schedule SET paused = $2 WHERE name = $1 AND paused <> $2 RETURNING 1`,
        [name, paused],
      );
      if (!paused) notifier.publish({ dueInMs: 0 });
      return changed.length > 0;
    },
  };
}
