import type { CancelResult, TaskSelector } from '../../core/store/request.store.js';
import type { TaskStatus } from '../../core/task.js';
import { formatIdArray, isTaskId, queryJson } from './driver/sql-executor.js';
import { findTasks, toCondition } from './find.js';
import { VERSION } from './sql/fragments.js';
import { type CallerTransaction, runAfterCommit, type StoreContext } from './store-context.js';

export function cancelTasks(
  db: StoreContext,
  selector: TaskSelector,
  exceptIds: readonly string[],
  transaction?: CallerTransaction,
): Promise<CancelResult> {
  const { where, values } = toCondition(selector);
  return queryJson(
    transaction ?? db.appPool,
    `SELECT ${db.quotedSchema}.cancel_tasks_${VERSION}(ARRAY(
      SELECT id FROM ${db.quotedSchema}.task WHERE ${where} AND id <> ALL ($${values.length + 1}::bigint[])))`,
    [...values, formatIdArray(exceptIds)],
  );
}

export async function rescheduleTask(
  db: StoreContext,
  id: string,
  runAt: Date,
  transaction?: CallerTransaction,
): Promise<TaskStatus | undefined> {
  if (!isTaskId(id)) return undefined;
  const [updatedRow] = await (transaction ?? db.appPool).queryRows(
    `UPDATE ${db.quotedSchema}.task SET run_at = $2, state = CASE WHEN state = 'blocked' THEN state
      WHEN $2 <= statement_timestamp() THEN 'ready' ELSE 'scheduled' END
    WHERE id = $1 AND worker IS NULL RETURNING type`,
    [id, runAt.toISOString()],
  );
  if (!updatedRow) {
    const [task] = await findTasks(db, { ids: [id] }, transaction);
    // The task was PROCESSING during the update. If it has become PENDING since, the update is repeated.
    return task?.status === 'PENDING' ? rescheduleTask(db, id, runAt, transaction) : task?.status;
  }
  runAfterCommit(transaction, () =>
    db.notifier.publish({ types: [updatedRow[0]!], minTaskId: Number(id), dueInMs: 0 }),
  );
  return 'PENDING';
}
