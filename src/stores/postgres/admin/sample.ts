import type { SqlExecutor } from '../driver/sql-executor.js';

/** A table with more pages than this is sampled. */
const MAX_FULL_SCAN_PAGES = 2_000;
const SAMPLE_PAGES = 600;

export interface Sample {
  /** A subquery for a FROM clause. */
  source: string;
  /** The number of table rows that each sampled row represents. */
  scale: number;
}

/**
 * Samples by the table's size on disk, which is accurate without ANALYZE. Similar tasks are stored together, so this
 * takes one page from each of equal strata. TABLESAMPLE had an error of 9% at this sample size.
 */
export async function sampleTable(executor: SqlExecutor, table: string): Promise<Sample> {
  const [row] = await executor.queryRows(`SELECT pg_relation_size($1) / current_setting('block_size')::integer`, [
    table,
  ]);
  const pageCount = Number(row![0]);
  if (pageCount <= MAX_FULL_SCAN_PAGES)
    return { source: `(SELECT * FROM ${table} WHERE ctid >= '(0,0)') whole`, scale: 1 };
  const scale = pageCount / SAMPLE_PAGES;
  const getPageStart = (page: string): string => `format('(%s,0)', ${page})::tid`;
  const source = `(SELECT sampled.* FROM (
      SELECT floor((n + (hashint4(n) & 1023) / 1024.0) * ${scale}) AS page FROM generate_series(0, ${SAMPLE_PAGES - 1}) n) pages,
    LATERAL (SELECT * FROM ${table} WHERE ctid >= ${getPageStart('page')} AND ctid < ${getPageStart('page + 1')} OFFSET 0) sampled) sample`;
  return { source, scale };
}
