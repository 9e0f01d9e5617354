import {
  createInvalidCursorError,
  type ScannedTask,
  type ScanRequest,
  type TaskSummary,
} from '../../../core/store/admin.store.js';
import type { FinishedStatus } from '../../../core/task.js';
import { getSqlState } from '../driver/errors.js';
import type { SqlExecutor } from '../driver/sql-executor.js';
import { FINISHED_SECOND } from '../sql/fragments.js';
import { Parameters, selectFirstOfEach } from './fragments.js';
import { FINISHED_SUMMARY, toSummary, UNFINISHED_SUMMARY } from './summaries.js';

/** Maps the sort expressions, all descending, to their SQL types. A position is their tab-separated values. */
type Order = Record<string, string>;

const BY_ID: Order = { id: 'bigint' };
const BY_FINISHED_AT: Order = { finished_at: 'timestamptz', id: 'bigint' };

/**
 * For a group with more finished tasks than this, a search for failures uses the index on status instead of the one on
 * group.
 */
const LARGE_GROUP_SIZE = 2_000;
const DEPTH_GROWTH = 8;

const formatDescending = (order: Order): string =>
  Object.keys(order)
    .map((column) => `${column} DESC`)
    .join(', ');

export async function scanTasks(executor: SqlExecutor, schema: string, request: ScanRequest): Promise<ScannedTask[]> {
  const query = new ScanQuery(executor, schema, request);
  try {
    const text = Array.isArray(request.statusPartition)
      ? await query.buildFinishedQuery(request.statusPartition)
      : query.buildUnfinishedQuery();
    const rows = await executor.queryRows(text, query.parameters.values);
    return rows.map((row) => ({ task: toSummary(row), position: row.at(-1)! }));
  } catch (error) {
    // SQLSTATE class 22 is an invalid value, and the cursor's position is the only value that was not validated.
    throw request.after !== undefined && getSqlState(error)?.startsWith('22') ? createInvalidCursorError() : error;
  }
}

/** Builds a query that uses the most selective index, and leaves the other conditions to the caller. */
class ScanQuery {
  readonly parameters = new Parameters();

  constructor(
    private readonly executor: SqlExecutor,
    private readonly schema: string,
    private readonly request: ScanRequest,
  ) {}

  buildUnfinishedQuery(): string {
    const { schema } = this;
    const { statusPartition, ref, group, type } = this.request;
    const selectWhere = (source: string, order: Order, ...conditions: string[]): string => {
      const where = [
        `worker IS ${statusPartition === 'PENDING' ? '' : 'NOT'} NULL`,
        this.isAfterCursor(order),
        ...conditions,
      ];
      return this.selectPage(UNFINISHED_SUMMARY, `${source} t WHERE ${where.join(' AND ')}`, order);
    };
    if (ref) return selectWhere(this.selectByRef('task', ref), BY_ID);
    // BETWEEN keeps the type in the sort order, so that the primary key cannot serve it.
    const typeParameter = type === undefined ? undefined : this.addText(type);
    const typeCondition = typeParameter ? `type BETWEEN ${typeParameter} AND ${typeParameter}` : 'true';
    if (statusPartition === 'PROCESSING') {
      // `worker` has no index, but every claimed task is listed in a claim batch.
      const claimed = `id = ANY (ARRAY(SELECT unnest(task_ids) FROM ${schema}.claim_batch))`;
      return selectWhere(`${schema}.task`, BY_ID, claimed, typeParameter ? `type || '' = ${typeParameter}` : 'true');
    }
    if (group !== undefined)
      return selectWhere(
        `${schema}.task`,
        { type: 'text', ...BY_ID },
        `group_key = ${this.addText(group)}`,
        typeCondition,
      );
    if (type === undefined) return selectWhere(`${schema}.task`, BY_ID);
    // In descending order this visits blocked, scheduled and then ready tasks, which is the order of a task's states.
    return selectWhere(
      `${schema}.task`,
      { state: `${schema}.state`, grouped: 'boolean', '-priority': 'integer', ...BY_ID },
      `type = ${typeParameter}`,
    );
  }

  async buildFinishedQuery(statuses: FinishedStatus[]): Promise<string> {
    const { ref, group } = this.request;
    const inRange = `${isFinishedWithin(this.request, this.parameters)} AND ${this.isAfterCursor(BY_FINISHED_AT)}`;
    const selectWhere = (from: string): string => this.selectPage(FINISHED_SUMMARY, from, BY_FINISHED_AT);

    if (ref) return selectWhere(`${this.selectByRef('history', ref)} h WHERE ${inRange}`);
    if (group !== undefined && (statuses.includes('COMPLETED') || !(await this.isLargeGroup(group)))) {
      return selectWhere(this.selectNewestInGroup(group, inRange));
    }
    const ids = await this.selectNewestIds(statuses, inRange);
    return selectWhere(`(SELECT * FROM ${this.schema}.history WHERE id = ANY (ARRAY(${ids})) OFFSET 0) h`);
  }

  /** The index stores `finished_at` truncated to the second, so this reads every second that the page overlaps. */
  private selectNewestInGroup(group: string, inRange: string): string {
    const { from, to, after, limit } = this.request;
    const addTime = (value: Date | string): string => this.parameters.add(value, 'timestamptz');
    const inGroup = `${this.schema}.history WHERE group_key = ${this.addText(group)} AND ${inRange}
      AND ${FINISHED_SECOND} > ${addTime(from ?? '-infinity')} - interval '1 second'
      AND ${FINISHED_SECOND} <= least(${addTime(to ?? 'infinity')}, ${addTime(after?.split('\t')[0] ?? 'infinity')})`;
    const lastSecond = `SELECT ${FINISHED_SECOND} FROM ${inGroup} ORDER BY 1 DESC OFFSET ${limit - 1} LIMIT 1`;
    return `(SELECT * FROM (SELECT * FROM ${inGroup} AND ${FINISHED_SECOND} >= coalesce((${lastSecond}), '-infinity') OFFSET 0) h
      ORDER BY ${formatDescending(BY_FINISHED_AT)} LIMIT ${limit}) h`;
  }

  /**
   * The index is sorted within each status and type, so those ranges must be merged, and a full page from each of 600
   * ranges would be too slow. Each round therefore reads deeper than the previous one, but only in the ranges and the
   * time span of the previous round's page. A round reads a few pages of rows at most.
   */
  private async selectNewestIds(statuses: FinishedStatus[], inRange: string): Promise<string> {
    const { schema, parameters } = this;
    const { type, limit } = this.request;
    const ranges =
      type === undefined ? await listRanges(this.executor, schema, statuses) : statuses.map((status) => [status, type]);
    const addColumn = (index: number, sqlType: string): string =>
      parameters.add(
        ranges.map((range) => range[index]),
        sqlType,
      );

    let source = `unnest(${addColumn(0, `${schema}.finished_status[]`)}, ${addColumn(1, 'text[]')}) AS r (status, type)`;
    let earliest = `'-infinity'`;
    const rounds: string[] = [];
    for (let depth = Math.ceil(limit / Math.max(1, ranges.length)); ; depth *= DEPTH_GROWTH) {
      const name = `round${rounds.length}`;
      rounds.push(`${name} AS MATERIALIZED (SELECT r.status, r.type, h.* FROM ${source}, LATERAL (
        SELECT finished_at, id FROM ${schema}.history
        WHERE status = r.status AND type = r.type AND ${inRange} AND finished_at >= ${earliest}
        ORDER BY ${formatDescending(BY_FINISHED_AT)} LIMIT ${Math.min(depth, limit)}
      ) h ORDER BY ${formatDescending(BY_FINISHED_AT)} LIMIT ${limit})`);
      if (depth >= limit) return `WITH ${rounds.join(', ')} SELECT id FROM ${name}`;
      source = `(SELECT DISTINCT status, type FROM ${name}) r`;
      earliest = `(SELECT CASE WHEN count(*) = ${limit} THEN min(finished_at) ELSE '-infinity' END FROM ${name})`;
    }
  }

  private async isLargeGroup(group: string): Promise<boolean> {
    const text = `SELECT 1 FROM ${this.schema}.history WHERE group_key = $1 OFFSET ${LARGE_GROUP_SIZE} LIMIT 1`;
    return (await this.executor.queryRows(text, [group])).length > 0;
  }

  private selectByRef(name: 'task' | 'history', ref: { table?: string; id: string }): string {
    const table = `${this.schema}.${name}`;
    const tables =
      ref.table === undefined
        ? `SELECT * FROM ${selectFirstOfEach(table, ['ref_table'], { where: 'ref_id IS NOT NULL' })} tables`
        : `SELECT ${this.addText(ref.table)}`;
    return `(SELECT found.* FROM (${tables}) r (name), LATERAL (
      SELECT * FROM ${table} WHERE ref_table = r.name AND ref_id = ${this.addText(ref.id)} OFFSET 0) found)`;
  }

  private selectPage(columns: string, from: string, order: Order): string {
    // The JSON form of a time does not depend on the session's DateStyle.
    const values = Object.entries(order).map(([column, type]) =>
      type === 'timestamptz' ? `to_json(${column})` : column,
    );
    const position = `concat_ws(E'\\t', ${values.join(', ')})`;
    return `SELECT ${columns}, ${position} FROM ${from} ORDER BY ${formatDescending(order)} LIMIT ${this.request.limit}`;
  }

  private isAfterCursor(order: Order): string {
    if (this.request.after === undefined) return 'true';
    const types = Object.values(order);
    const position = this.request.after.split('\t');
    if (position.length !== types.length) throw createInvalidCursorError();
    const values = types.map((type, index) => this.parameters.add(position[index], type));
    return `(${Object.keys(order).join(', ')}) < (${values.join(', ')})`;
  }

  private addText(value: string): string {
    return this.parameters.add(value, 'text');
  }
}

function isFinishedWithin({ from, to }: Pick<ScanRequest, 'from' | 'to'>, parameters: Parameters): string {
  const addTime = (time: Date | string): string => parameters.add(time, 'timestamptz');
  return `finished_at >= ${addTime(from ?? '-infinity')} AND finished_at < ${addTime(to ?? 'infinity')}`;
}

const selectTypesWithStatus = (schema: string, status: FinishedStatus): string =>
  selectFirstOfEach(`${schema}.history`, ['type'], { where: `status = '${status}'` });

/** Lists each pair of status and type that has a finished task. */
function listRanges(executor: SqlExecutor, schema: string, statuses: FinishedStatus[]): Promise<unknown[][]> {
  return executor.queryRows(
    statuses
      .map((status) => `SELECT '${status}', type FROM ${selectTypesWithStatus(schema, status)} types`)
      .join(' UNION ALL '),
  );
}

export async function listNewestErrors(
  executor: SqlExecutor,
  schema: string,
  request: Pick<ScanRequest, 'from' | 'to'> & { perType: number },
): Promise<TaskSummary[]> {
  const parameters = new Parameters();
  const rows = await executor.queryRows(
    `SELECT newest.* FROM ${selectTypesWithStatus(schema, 'ERROR')} types, LATERAL (
      SELECT ${FINISHED_SUMMARY} FROM ${schema}.history
      WHERE status = 'ERROR' AND type = types.type AND ${isFinishedWithin(request, parameters)}
      ORDER BY ${formatDescending(BY_FINISHED_AT)} LIMIT ${request.perType}) newest`,
    parameters.values,
  );
  return rows.map(toSummary);
}
