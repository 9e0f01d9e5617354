import assert from 'node:assert/strict';
import type { Db } from 'mongodb';
import pg from 'pg';

export type Store = 'postgres' | 'mongo';

/** The benchmark's own connection, for seeding and checking. Handlers write to the table or collection `booking`. */
export interface Database {
  query<R = Record<string, unknown>>(text: string, values?: unknown[]): Promise<R[]>;
  /** Counts the rows of `fromClause`, up to `limit`. */
  countRows(fromClause: string, values?: unknown[], limit?: number): Promise<number>;
  readonly mongo: Db;
  countBookings(): Promise<number>;
  /** Updates the planner statistics. */
  analyze(): Promise<void>;
  getSizeBytes(): Promise<number>;
}

/** Identifies the operations of the harness in MongoDB's profiler. */
export const HARNESS_APP_NAME = 'bench-checker';

export function openDatabase(store: Store, url: string): Promise<Database> {
  return store === 'postgres' ? openPostgres(url) : openMongo(url);
}

async function openPostgres(url: string): Promise<Database> {
  // Verification queries use an index regardless of the statistics, and are excluded from pg_stat_statements.
  const options = '-c enable_seqscan=off -c enable_bitmapscan=off -c jit=off -c pg_stat_statements.track=none';
  const client = new pg.Client({ connectionString: url, options });
  await client.connect();
  const query = async <R>(text: string, values?: unknown[]): Promise<R[]> => (await client.query(text, values)).rows;
  const queryNumber = async (text: string, values?: unknown[]): Promise<number> =>
    Number((await query<{ n: string }>(text, values))[0]!.n);
  const countRows: Database['countRows'] = (fromClause, values, limit) =>
    queryNumber(`SELECT count(*) AS n FROM (SELECT FROM ${fromClause} LIMIT ${limit ?? 'ALL'}) rows`, values);
  return {
    query,
    countRows,
    get mongo(): never {
      return assert.fail('database.mongo is unavailable in a case with store "postgres"');
    },
    countBookings: () => countRows('booking'),
    analyze: async () => void (await query('ANALYZE')),
    getSizeBytes: () => queryNumber('SELECT pg_database_size(current_database()) AS n'),
  };
}

async function openMongo(url: string): Promise<Database> {
  const { MongoClient } = await import('mongodb');
  const mongo = (await MongoClient.connect(url, { appName: HARNESS_APP_NAME })).db();
  const rejectSql = (): never => assert.fail('SQL is unavailable in a case with store "mongo"');
  return {
    query: rejectSql,
    countRows: rejectSql,
    mongo,
    countBookings: () => mongo.collection('booking').countDocuments(),
    analyze: async () => {},
    getSizeBytes: async () => Number((await mongo.stats()).totalSize),
  };
}
