import type { CountKind, TypeCount } from '../../../core/store/admin.store.js';
import { queryObjects, type SqlExecutor } from '../driver/sql-executor.js';
import { selectFirstOfEach, toFractionalEpochMs } from './fragments.js';
import { sampleTable } from './sample.js';

/** The bytes of `claim_batch.task_ids` to read for each worker, which is about 10,000 ids. */
const MAX_BATCH_BYTES = 80_000;

/** Describes a table as ranges of its index, one for each type and value of `partition`. */
interface RangeSource {
  table: string;
  /** The column that partitions a type's tasks. `partitionType` is its SQL type. */
  partition: string;
  partitionType: string;
  where: string;
  kind: string;
  dueAt: string;
  /** A subquery that returns at least one row of every range. */
  heads: string;
  /** The maximum number of rows to count exactly in a large table. */
  budget: number;
}

interface CountRow {
  type: string;
  partition: string;
  kind: CountKind;
  count: number;
  oldest: number | null;
}

const selectPendingHeads = (schema: string): string =>
  selectFirstOfEach(`${schema}.task`, ['type', 'state', 'grouped'], {
    where: 'worker IS NULL',
    columns: ['type', 'state', 'grouped', 'run_at'],
    order: ['type', 'state', 'grouped', '-priority', 'id'],
  });

export async function countTasks(executor: SqlExecutor, schema: string): Promise<TypeCount[]> {
  const pending = await countRanges(executor, {
    table: `${schema}.task`,
    partition: 'state',
    partitionType: `${schema}.state`,
    where: 'worker IS NULL',
    // A due task counts as ready even before it is promoted, because no worker may be running.
    kind: `CASE WHEN state = 'blocked' THEN 'blocked' WHEN state = 'ready' OR run_at <= now() THEN 'ready' ELSE 'scheduled' END`,
    dueAt: 'run_at',
    heads: selectPendingHeads(schema),
    budget: 8_000,
  });
  const finished = await countRanges(executor, {
    table: `${schema}.history`,
    partition: 'status',
    partitionType: `${schema}.finished_status`,
    where: 'true',
    kind: 'status',
    dueAt: 'NULL::timestamptz',
    heads: selectFirstOfEach(`${schema}.history`, ['status', 'type']),
    budget: 20_000,
  });
  return mergeKinds([...pending, ...finished, ...(await countRunning(executor, schema))]);
}

/**
 * Claim batches accumulate between a worker's heartbeats, and at full speed they list hundreds of thousands of settled
 * tasks. This therefore reads only each worker's newest batches and its oldest, which lists the tasks that were running
 * at the last heartbeat.
 */
function countRunning(executor: SqlExecutor, schema: string): Promise<TypeCount[]> {
  return queryObjects<TypeCount>(
    executor,
    `WITH batches AS MATERIALIZED (
      SELECT task_ids, lead(id) OVER newest IS NULL
        OR sum(pg_column_size(task_ids)) OVER newest - pg_column_size(task_ids) < ${MAX_BATCH_BYTES} AS is_selected
      FROM ${schema}.claim_batch WINDOW newest AS (PARTITION BY worker ORDER BY id DESC))
    SELECT type, 'processing' AS kind, count(*), EXISTS (SELECT FROM batches WHERE NOT is_selected) AS estimated FROM (
      SELECT type FROM ${schema}.task
      WHERE id = ANY (ARRAY(SELECT unnest(task_ids) FROM batches WHERE is_selected)) AND worker IS NOT NULL OFFSET 0
    ) running GROUP BY type`,
  );
}

const getRangeKey = ({ type, partition }: CountRow): string => `${partition} ${type}`;

/**
 * A sample estimates large ranges well and small ranges badly, but small ranges are cheap to count. Ranges are
 * therefore counted from the smallest up until `budget` rows have been read, and the others keep their estimates.
 */
async function countRanges(executor: SqlExecutor, ranges: RangeSource): Promise<TypeCount[]> {
  const { table, partition, partitionType, where, kind, dueAt, heads, budget } = ranges;
  const countRows = (source: string, values?: unknown[]): Promise<CountRow[]> =>
    queryObjects<CountRow>(
      executor,
      `SELECT type, partition, lower(kind::text) AS kind, count(*), ${toFractionalEpochMs('min(due_at)')} AS oldest
      FROM (${source}) counted GROUP BY type, partition, counted.kind`,
      values,
    );
  const columns = `type, ${partition} AS partition, ${kind} AS kind, ${dueAt} AS due_at`;

  const sample = await sampleTable(executor, table);
  const sampled = await countRows(`SELECT ${columns} FROM ${sample.source} WHERE ${where}`);
  if (sample.scale === 1) return sampled.map((row) => toTypeCount(row, false));

  const estimates = sampled.map((row) => ({ ...row, count: Math.round(row.count * sample.scale) }));
  const sizes = sumByRange(estimates);
  const getSize = (range: CountRow): number => sizes.get(getRangeKey(range)) ?? 0;
  const headRows = await countRows(`SELECT ${columns} FROM ${heads} heads`);
  const smallRanges = [...new Map(headRows.map((range) => [getRangeKey(range), range])).values()]
    .filter((range) => getSize(range) < budget)
    .sort((a, b) => getSize(a) - getSize(b) || getRangeKey(a).localeCompare(getRangeKey(b)));

  // The nested loop reads the ranges in order, and stops at the LIMIT.
  const counted = await countRows(
    `SELECT tasks.* FROM unnest($1::text[], $2::${partitionType}[]) AS ranges (name, partition), LATERAL (
      SELECT ${columns} FROM ${table} WHERE type = ranges.name AND ${partition} = ranges.partition AND ${where} OFFSET 0) tasks LIMIT ${budget}`,
    [smallRanges.map((range) => range.type), smallRanges.map((range) => range.partition)],
  );
  const countedSizes = sumByRange(counted);
  const exactRanges = new Set(smallRanges.map(getRangeKey).filter((range) => countedSizes.has(range)));
  if ([...countedSizes.values()].reduce((a, b) => a + b, 0) === budget) exactRanges.delete([...exactRanges].at(-1)!);

  const estimatedRows = new Map<string, CountRow>();
  for (const row of [...estimates, ...headRows, ...counted]) {
    if (exactRanges.has(getRangeKey(row))) continue;
    const key = `${row.kind} ${getRangeKey(row)}`;
    const { count, oldest } = estimatedRows.get(key) ?? row;
    estimatedRows.set(key, {
      ...row,
      count: Math.max(count, row.count),
      oldest: oldest && Math.min(oldest, row.oldest!),
    });
  }
  return [
    ...counted.filter((row) => exactRanges.has(getRangeKey(row))).map((row) => toTypeCount(row, false)),
    ...[...estimatedRows.values()].map((row) => toTypeCount(row, true)),
  ];
}

function sumByRange(rows: CountRow[]): Map<string, number> {
  const sums = new Map<string, number>();
  for (const row of rows) sums.set(getRangeKey(row), (sums.get(getRangeKey(row)) ?? 0) + row.count);
  return sums;
}

function toTypeCount({ type, kind, count, oldest }: CountRow, estimated: boolean): TypeCount {
  return { type, kind, count, estimated, oldest: kind === 'ready' ? new Date(oldest!) : undefined };
}

/** Merges the counts of `ready`, which come from two ranges: ready tasks, and scheduled tasks that are due. */
function mergeKinds(all: TypeCount[]): TypeCount[] {
  const merged = new Map<string, TypeCount>();
  for (const row of all) {
    const key = `${row.kind} ${row.type}`;
    const other = merged.get(key);
    if (other) {
      other.count += row.count;
      other.estimated ||= row.estimated;
      if (row.oldest! < other.oldest!) other.oldest = row.oldest;
    } else merged.set(key, row);
  }
  return [...merged.values()];
}
