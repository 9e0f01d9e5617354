import type { NewTask } from '../../core/store/request.store.js';
import type { Task, TaskStatus } from '../../core/task.js';
import { formatNumberArray } from './driver/sql-executor.js';
import { VERSION } from './sql/fragments.js';

const getSharedColumns = (schema: string): string => `id::text, type, priority,
  CASE WHEN payload = '' THEN ${schema}.get_large_payload_${VERSION}(id) ELSE payload END AS payload, ref_table, ref_id, nullif(group_key, '') AS group_key, key,
  run_at, created_at, started_at, retry_count, error_message, progress`;

/** These two select lists produce a `TaskRow`, from `task` and from `history`. */
export const getUnfinishedColumns = (schema: string): string => `${getSharedColumns(schema)},
  CASE WHEN worker IS NULL THEN 'PENDING' ELSE 'PROCESSING' END AS status,
  NULL::timestamptz AS finished_at, NULL::text AS result`;
export const getFinishedColumns = (schema: string): string =>
  `${getSharedColumns(schema)}, status::text, finished_at, result`;

export interface TaskRow {
  id: string;
  type: string;
  status: TaskStatus;
  payload: string;
  priority: number;
  ref_table: string | null;
  ref_id: string | null;
  group_key: string | null;
  key: string | null;
  run_at: string;
  created_at: string;
  started_at: string | null;
  finished_at: string | null;
  retry_count: number | null;
  error_message: string | null;
  progress: string | null;
  result: string | null;
}

export function toDate(iso: string | null): Date | null {
  return iso === null ? null : new Date(iso);
}

export function toTask(row: TaskRow): Task {
  return {
    id: row.id,
    type: row.type,
    status: row.status,
    payload: JSON.parse(row.payload) as unknown,
    priority: row.priority,
    ref: row.ref_id === null ? null : { table: row.ref_table!, id: row.ref_id },
    group: row.group_key,
    key: row.key,
    runAt: new Date(row.run_at),
    createdAt: new Date(row.created_at),
    startedAt: toDate(row.started_at),
    finishedAt: toDate(row.finished_at),
    retryCount: row.retry_count ?? 0,
    errorMessage: row.error_message,
    result: JSON.parse(row.result ?? 'null') as unknown,
    progress: JSON.parse(row.progress ?? 'null') as unknown,
  };
}

/** Returns the fields of the SQL type `new_task`. */
export function toNewTaskRow(task: NewTask): Record<string, unknown> {
  return {
    type: task.type,
    payload: task.payload,
    run_at: task.runAt,
    delay_ms: task.delayMs,
    priority: task.priority,
    retries: task.retries,
    ref_table: task.ref?.table,
    ref_id: task.ref?.id,
    group_key: task.group,
    context: task.context,
    key: task.key,
    unique_for_ms: task.uniqueForMs,
    debounce: task.debounce && true,
    max_wait_ms: task.debounce?.maxWaitMs,
    after: task.after && formatNumberArray(task.after),
    run_on_dependency_failure: task.runOnDependencyFailure,
  };
}
