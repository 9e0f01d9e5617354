import { InvalidInputError, UnknownDependencyError } from '../../core/errors.js';
import type { Enqueued, NewTask } from '../../core/store/request.store.js';
import { isStatementError } from './driver/errors.js';
import { PREPARE } from './driver/prepared-statements.js';
import { formatNumberArray, isTaskId, queryJson, type SqlExecutor } from './driver/sql-executor.js';
import { VERSION } from './sql/fragments.js';
import { LARGE_PAYLOAD_BYTES, storePayload } from './sql/payloads.js';
import { type CallerTransaction, runAfterCommit, type StoreContext } from './store-context.js';
import { toNewTaskRow } from './task-rows.js';

/** How long a coalesced INSERT waits for a locked key before its tasks are inserted separately. */
const COALESCED_LOCK_TIMEOUT = '25ms';

interface InsertTarget {
  executor: SqlExecutor;
  transaction?: CallerTransaction;
  lockTimeout?: string;
}

interface InsertResult {
  /** An id is null if the key's owner is invisible to the caller's snapshot. */
  ids: Array<string | null>;
  /** The 1-based positions of the tasks that were not created. */
  duplicatePositions?: number[];
  dueInMs: number | null;
  missingParentId?: string;
  /** The caller's isolation level hides rows that were committed after its snapshot. */
  hasFixedSnapshot?: boolean;
}

export function insertTasks(db: StoreContext, tasks: NewTask[], transaction?: CallerTransaction): Promise<Enqueued[]> {
  const executor = transaction ?? (tasks.some((task) => task.key !== undefined) ? db.appPool : db.longTimeout);
  return insertInto(db, tasks, { executor, transaction });
}

export async function insertCoalesced(db: StoreContext, tasks: NewTask[]): Promise<Array<Enqueued | undefined>> {
  try {
    return await insertInto(db, tasks, { executor: db.longTimeout, lockTimeout: COALESCED_LOCK_TIMEOUT });
  } catch (error) {
    if (isStatementError(error) || error instanceof InvalidInputError) return tasks.map(() => undefined);
    throw error;
  }
}

function insertInto(db: StoreContext, tasks: NewTask[], target: InsertTarget): Promise<Enqueued[]> {
  return tasks.every(isPlain) ? insertPlain(db, tasks, target) : insertWithOptions(db, tasks, target);
}

function isPlain(task: NewTask): boolean {
  const { runAt, delayMs, priority, retries, ref, group, context, key, after } = task;
  return (runAt ?? delayMs ?? priority ?? retries ?? ref ?? group ?? context ?? key ?? after) === undefined;
}

async function insertPlain(
  db: StoreContext,
  tasks: NewTask[],
  { executor, transaction }: InsertTarget,
): Promise<Enqueued[]> {
  const { type, payload } = tasks[0]!;
  const hasOneType = tasks.every((task) => task.type === type);
  const types = hasOneType ? [type] : [...new Set(tasks.map((task) => task.type))];
  const values = [
    hasOneType ? type : tasks.map((task) => task.type).join('\n'),
    tasks.length === 1 ? payload : tasks.map((task) => task.payload).join('\n'),
  ];
  const inlineNotification = transaction ? undefined : db.notifier.reserveInlineNotification(types);
  if (inlineNotification) values.push(db.notifier.channel, inlineNotification);
  const hasLargePayload = tasks.some((task) => task.payload.length > LARGE_PAYLOAD_BYTES);
  const shape = {
    isList: tasks.length > 1,
    hasManyTypes: !hasOneType,
    notifies: inlineNotification !== undefined,
    hasLargePayload,
  };
  const [row] = await executor.queryRows(buildPlainInsert(db.quotedSchema, shape), values);
  const ids = row![0]!.split(',');
  const notification = { types, minTaskId: Number(ids[0]) };
  if (inlineNotification) db.notifier.deliver(notification);
  else runAfterCommit(transaction, () => db.notifier.publish(notification));
  return ids.map((id) => ({ id, created: true }));
}

/**
 * Builds an INSERT that takes one type or payload per line and returns the comma-separated ids. It is not an SQL
 * function, because the call would add 15 µs.
 */
function buildPlainInsert(
  schema: string,
  shape: Record<'isList' | 'hasManyTypes' | 'notifies' | 'hasLargePayload', boolean>,
): string {
  const { isList, hasManyTypes, notifies, hasLargePayload } = shape;
  const splitLines = (parameter: string): string => `unnest(string_to_array(${parameter} COLLATE "C", E'\\n'))`;
  const appendNotify = (minTaskId: string): string => (notifies ? `, pg_notify($3, ${minTaskId} || ' ' || $4)` : '');
  const input = `nextval('${schema}.task_id') AS id, ${hasManyTypes ? splitLines('$1') : '$1::text'} AS type,
    ${isList ? splitLines('$2') : '$2::text'} AS payload`;
  const columns = hasLargePayload
    ? `id, type, ${storePayload(schema, 'id', 'payload')}
      FROM (SELECT ${input}) input`
    : input;
  const insert = `INSERT INTO ${schema}.task (run_at, created_at, priority, claim, state, grouped, id, type, payload)
    SELECT statement_timestamp(), statement_timestamp(), 0, 0, 'ready', false, ${columns} RETURNING id`;
  if (!isList) return `${insert}${appendNotify('id')} ${PREPARE}`;
  return `WITH inserted AS (${insert}) SELECT string_agg(id::text, ',')${appendNotify('min(id)')} FROM inserted ${PREPARE}`;
}

async function insertWithOptions(db: StoreContext, tasks: NewTask[], target: InsertTarget): Promise<Enqueued[]> {
  const sentAt = performance.now();
  const result = await callInsertFunction(db, tasks, target);
  if (result.missingParentId) throw new UnknownDependencyError(result.missingParentId);

  const duplicatePositions = new Set(result.duplicatePositions);
  const results: Enqueued[] = [];
  for (const [index, id] of result.ids.entries()) {
    results.push(
      id === null ? await findKeyOwner(db, tasks[index]!, target) : { id, created: !duplicatePositions.has(index + 1) },
    );
  }
  if (result.hasFixedSnapshot) await removeDuplicatesOfRetainedKeys(db, tasks, results, target);

  const types = [...new Set(tasks.filter((task) => task.key !== undefined || !task.delayMs).map((task) => task.type))];
  const minTaskId = results.reduce((minId, { id }) => Math.min(minId, Number(id)), Infinity);
  runAfterCommit(target.transaction, () => {
    const dueInMs = result.dueInMs === null ? undefined : Math.max(0, result.dueInMs - (performance.now() - sentAt));
    db.notifier.publish({ types, minTaskId, dueInMs });
  });
  return results;
}

/** A task with one parent watches it from its insert on, so it misses a parent that finishes before the insert commits. */
export function getUncheckedParentIds(tasks: NewTask[]): string[] {
  const parentIds = new Set<string>();
  for (const { after } of tasks) if (after?.length === 1) parentIds.add(after[0]!);
  return [...parentIds];
}

function callInsertFunction(
  db: StoreContext,
  tasks: NewTask[],
  { executor, lockTimeout }: InsertTarget,
): Promise<InsertResult> {
  const json = JSON.stringify(tasks.map(toNewTaskRow));
  if (tasks.every((task) => task.key === undefined && task.after === undefined)) {
    return queryJson(executor, `SELECT ${db.quotedSchema}.insert_simple_tasks_${VERSION}($1) ${PREPARE}`, [json]);
  }
  const parentIds = [...new Set(tasks.flatMap((task) => task.after ?? []))];
  const malformedId = parentIds.find((id) => !isTaskId(id));
  if (malformedId !== undefined) throw new UnknownDependencyError(malformedId);
  const values = [json, formatNumberArray(getKeyOrder(tasks)), formatNumberArray(parentIds), lockTimeout];
  return queryJson(
    executor,
    `SELECT ${db.quotedSchema}.insert_tasks_with_constraints_${VERSION}($1, $2, $3, $4) ${PREPARE}`,
    values,
  );
}

/**
 * Returns the 1-based positions of the tasks in an order that is the same in every process. The sort is stable, so the
 * first task with a key becomes its owner.
 */
function getKeyOrder(tasks: NewTask[]): number[] {
  const keys = tasks.map((task) => `${task.type}\n${task.key ?? ''}`);
  return keys
    .map((_, index) => index + 1)
    .sort((a, b) => Number(keys[a - 1]! > keys[b - 1]!) - Number(keys[a - 1]! < keys[b - 1]!));
}

/**
 * A task that finished after the caller's snapshot may still own its key through `uniqueFor`. That is read on another
 * connection, and after the insert, which prevents any other task from taking the key.
 */
async function removeDuplicatesOfRetainedKeys(
  db: StoreContext,
  tasks: NewTask[],
  results: Enqueued[],
  { executor }: InsertTarget,
): Promise<void> {
  const keyedTasks = tasks.flatMap(({ type, key, debounce }, index) =>
    key !== undefined && !debounce && results[index]!.created ? { id: results[index]!.id, type, key } : [],
  );
  if (keyedTasks.length === 0) return;
  const rows = await db.longTimeout.queryRows(
    `SELECT input.id, retained.task_id FROM json_to_recordset($1) AS input (id text, type text, key text), LATERAL (
      SELECT task_id FROM ${db.quotedSchema}.unique_key_retention
      WHERE type = input.type AND key = input.key AND expires_at > now() LIMIT 1) retained`,
    [JSON.stringify(keyedTasks)],
  );
  if (rows.length === 0) return;
  const ownerIds = new Map(rows.map(([id, ownerId]) => [id!, ownerId!]));
  await executor.queryRows(
    `WITH edges AS (DELETE FROM ${db.quotedSchema}.dependency WHERE child = ANY ($1)),
    payloads AS (DELETE FROM ${db.quotedSchema}.large_payload WHERE task_id = ANY ($1))
    DELETE FROM ${db.quotedSchema}.task WHERE id = ANY ($1)`,
    [formatNumberArray([...ownerIds.keys()])],
  );
  for (const [index, { id }] of results.entries()) {
    if (ownerIds.has(id)) results[index] = { id: ownerIds.get(id)!, created: false };
  }
}

/** Under REPEATABLE READ, the key's owner may be invisible to the caller's transaction. */
async function findKeyOwner(db: StoreContext, task: NewTask, target: InsertTarget): Promise<Enqueued> {
  const [row] = await db.longTimeout.queryRows(
    `SELECT id FROM ${db.quotedSchema}.task WHERE key = $1 AND type || '' = $2 AND follows = 0`,
    [task.key, task.type],
  );
  return row ? { id: row[0]!, created: false } : (await insertWithOptions(db, [task], target))[0]!;
}
