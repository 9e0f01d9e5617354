import type { CustomTypesConfig, QueryArrayConfig, QueryArrayResult } from 'pg';

export type Row = Array<string | null>;

/** Runs statements on a pool or in a transaction. */
export interface SqlExecutor {
  queryRows(text: string, values?: unknown[]): Promise<Row[]>;
}

interface Queryable {
  query(config: QueryArrayConfig): Promise<QueryArrayResult<Row>>;
}

const parseText = (text: string): string => text;

/** An app may change pg's global type parsers, so the store reads every column as text. */
const TEXT_PARSERS = { getTypeParser: () => parseText } as CustomTypesConfig;

export async function queryTextRows(client: Queryable, text: string, values?: unknown[]): Promise<Row[]> {
  return (await client.query({ text, values, rowMode: 'array', types: TEXT_PARSERS })).rows;
}

/** Runs a statement whose result is one JSON value. SQL NULL is returned as `null`. */
export async function queryJson<T>(executor: SqlExecutor, text: string, values?: unknown[]): Promise<T> {
  const [row] = await executor.queryRows(text, values);
  return JSON.parse(row?.[0] ?? 'null') as T;
}

/** Returns the rows of `select` as objects. Timestamps are in ISO form, whatever the session's DateStyle. */
export async function queryObjects<T>(executor: SqlExecutor, select: string, values?: unknown[]): Promise<T[]> {
  const rows = await executor.queryRows(`SELECT row_to_json(r) FROM (${select}) r`, values);
  return rows.map(([json]) => JSON.parse(json!) as T);
}

/** Whether the store could have issued this id. */
export function isTaskId(id: string): boolean {
  return /^[1-9]\d{0,17}$/.test(id);
}

/** Formats an SQL array literal, without the quoting that pg would apply to each item. */
export function formatNumberArray(numbers: ReadonlyArray<string | number>): string {
  return `{${numbers.join(',')}}`;
}

/** Formats ids that come from a user, and omits those that the store could not have issued. */
export function formatIdArray(ids: readonly string[]): string {
  return formatNumberArray(ids.filter(isTaskId));
}
