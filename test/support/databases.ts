import { randomBytes } from 'node:crypto';
import { beforeAll } from '@jest/globals';
import type { Db, MongoClient } from 'mongodb';
import pg from 'pg';
import { startPglite } from '../../tools/servers/pglite.ts';
import { afterFile } from './after-file.ts';
import { hasProgram } from './suites.ts';

interface TestDatabase {
  url: string;
  name: string;
  drop: () => Promise<void>;
}

export interface PostgresDatabase extends TestDatabase {
  /** Runs SQL on a new connection and returns the rows. */
  query: <Row = any>(sql: string, values?: unknown[]) => Promise<Row[]>;
}

export interface MongoDatabase extends TestDatabase {
  client: MongoClient;
  db: Db;
}

const templateCreations = new Map<string, Promise<void>>();

/**
 * Creates an empty database on the shared PostgreSQL server, or on PGlite if PostgreSQL is not installed. A suite that
 * needs concurrent transactions, NOTIFY or locks therefore belongs in `describeWith('postgres', ...)`.
 */
export async function createPostgresDatabase(): Promise<PostgresDatabase> {
  return hasProgram('postgres') ? createOnSharedPostgres('template1') : createOnPglite();
}

/**
 * Creates a database in the state that `initialize` produces. On the shared server it is a copy of the template database
 * `templateName`, so `initialize` runs only once in a test run.
 */
export async function createPostgresDatabaseFromTemplate(
  templateName: string,
  initialize: (database: PostgresDatabase) => Promise<void>,
): Promise<PostgresDatabase> {
  if (!hasProgram('postgres')) {
    const database = await createOnPglite();
    await initialize(database);
    return database;
  }
  await templateCreations.getOrInsertComputed(templateName, () => createTemplateIfMissing(templateName, initialize));
  return createOnSharedPostgres(templateName);
}

/** Creates an empty database on the shared replica set. Use it in `describeWith('mongo', ...)`. */
export async function createMongoDatabase(): Promise<MongoDatabase> {
  // The driver is imported lazily, so that PostgreSQL suites do not spend time loading it.
  const [{ MongoClient }, server] = await Promise.all([import('mongodb'), getSharedServerUrl('mongo')]);
  const { name, url } = generateDatabaseAddress(server);
  const client = await MongoClient.connect(url);
  const db = client.db();
  return { url, name, client, db, drop: () => db.dropDatabase().then(() => client.close()) };
}

/** Provides one empty database to the enclosing file or `describe`. Its fields are set in a `beforeAll` hook. */
export function usePostgres(): PostgresDatabase {
  return useDatabase(createPostgresDatabase);
}

/** Provides one empty database to the enclosing `describeWith('mongo', ...)`. Its fields are set in a `beforeAll` hook. */
export function useMongo(): MongoDatabase {
  return useDatabase(createMongoDatabase);
}

/** Connects, runs SQL, disconnects and returns the rows (of the last statement, if there are several). */
export async function queryOnce<Row = any>(url: string, sql: string, values?: unknown[]): Promise<Row[]> {
  return withClient(url, async (client) => [await client.query(sql, values)].flat().at(-1)!.rows);
}

async function withClient<T>(url: string, work: (client: pg.Client) => Promise<T>): Promise<T> {
  const client = new pg.Client(url);
  // A lost connection also rejects the pending query, so the event can be ignored.
  client.on('error', () => {});
  await client.connect();
  try {
    return await work(client);
  } finally {
    await client.end();
  }
}

function useDatabase<T extends TestDatabase>(create: () => Promise<T>): T {
  const database = {} as T;
  beforeAll(async () => void Object.assign(database, await create()));
  afterFile(() => database.drop?.());
  return database;
}

async function createTemplateIfMissing(name: string, initialize: (database: PostgresDatabase) => Promise<void>) {
  await withClient(await getSharedServerUrl('postgres'), async (client) => {
    // The lock serializes jest's workers, and is released when the client disconnects.
    await client.query('SELECT pg_advisory_lock(hashtext($1))', [name]);
    if ((await client.query('SELECT FROM pg_database WHERE datname = $1', [name])).rowCount) return;
    const database = await createOnSharedPostgres('template1');
    await initialize(database);
    // The template gets its name last, so that a failed `initialize` leaves no partial template.
    await client.query(`ALTER DATABASE ${database.name} RENAME TO ${name}`);
  });
}

async function createOnSharedPostgres(templateName: string): Promise<PostgresDatabase> {
  const server = await getSharedServerUrl('postgres');
  const { name, url } = generateDatabaseAddress(server);
  await queryOnce(server, `CREATE DATABASE ${name} TEMPLATE ${templateName}`);
  return {
    url,
    name,
    query: (sql, values) => queryOnce(url, sql, values),
    drop: async () => void (await queryOnce(server, `DROP DATABASE IF EXISTS ${name} WITH (FORCE)`)),
  };
}

async function createOnPglite(): Promise<PostgresDatabase> {
  const { url, stop } = await startPglite();
  return { url, name: 'postgres', query: (sql, values) => queryOnce(url, sql, values), drop: stop };
}

function generateDatabaseAddress(serverUrl: string): { name: string; url: string } {
  const name = `test_${randomBytes(6).toString('hex')}`;
  const url = new URL(serverUrl);
  url.pathname = `/${name}`;
  return { name, url: url.href };
}

async function getSharedServerUrl(kind: 'postgres' | 'mongo'): Promise<string> {
  // Keep-alive is off, because the server could close an idle socket just as the next request reuses it.
  const response = await fetch(`${process.env.TEST_SERVERS_URL}/${kind}`, { headers: { connection: 'close' } });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}
