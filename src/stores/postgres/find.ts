import type { TaskSelector } from '../../core/store/request.store.js';
import type { Task } from '../../core/task.js';
import { formatIdArray, isTaskId, queryObjects, type SqlExecutor } from './driver/sql-executor.js';
import { type CallerTransaction, getReadExecutor, type StoreContext } from './store-context.js';
import { getFinishedColumns, getUnfinishedColumns, type TaskRow, toTask } from './task-rows.js';

export interface Condition {
  where: string;
  values: unknown[];
}

export function toCondition(selector: TaskSelector): Condition {
  if ('ids' in selector) return { where: 'id = ANY ($1::bigint[])', values: [formatIdArray(selector.ids)] };
  if ('ref' in selector)
    return { where: 'ref_table = $1 AND ref_id = $2', values: [selector.ref.table, selector.ref.id] };
  return { where: `key = $1 AND type || '' = $2`, values: [selector.key, selector.type] };
}

export function findTasks(db: StoreContext, selector: TaskSelector, transaction?: CallerTransaction): Promise<Task[]> {
  return selectTasks(db, getReadExecutor(db, transaction), toCondition(selector));
}

export async function listDependencies(db: StoreContext, id: string): Promise<Task[]> {
  if (!isTaskId(id)) return [];
  const where = `id = ANY (ARRAY(SELECT parent FROM ${db.quotedSchema}.dependency WHERE child = $1))`;
  return selectTasks(db, db.longTimeout, { where, values: [id] });
}

export async function filterUnfinishedIds(db: StoreContext, ids: string[]): Promise<string[]> {
  const rows = await db.longTimeout.queryRows(`SELECT id FROM ${db.quotedSchema}.task WHERE id = ANY ($1::bigint[])`, [
    formatIdArray(ids),
  ]);
  return rows.map(([id]) => id!);
}

/** One statement reads both tables, so a task that is moving to history is in exactly one of them. */
async function selectTasks(db: StoreContext, executor: SqlExecutor, { where, values }: Condition): Promise<Task[]> {
  const rows = await queryObjects<TaskRow>(
    executor,
    `SELECT * FROM (
      SELECT ${getUnfinishedColumns(db.quotedSchema)} FROM ${db.quotedSchema}.task WHERE ${where}
      UNION ALL SELECT ${getFinishedColumns(db.quotedSchema)} FROM ${db.quotedSchema}.history WHERE ${where}
    ) found ORDER BY id::bigint`,
    values,
  );
  return rows.map(toTask);
}
