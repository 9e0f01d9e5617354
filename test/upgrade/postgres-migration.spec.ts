import { execFile } from 'node:child_process';
import { realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { taskQueueMigrations } from 'nestjs-task-queue/migrations';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { startPgBouncer } from '../../tools/servers/pgbouncer.ts';
import { requireProgram } from '../../tools/servers/programs.ts';
import { waitUntil } from '../support/expectations.ts';
import { afterFile, describeWith, queryOnce } from '../support/index.ts';
import { type AppProcess, forkApp, startApp } from './app-process.ts';
import { createPostgres } from './databases.ts';
import { bundleRelease, CURRENT_VERSION, NEXT_VERSION, type Release } from './releases.ts';

type Database = Awaited<ReturnType<typeof createPostgres>>;

const MIGRATIONS_ENTRY = 'test/upgrade/migrations-entry.ts';

const importMigrations = async (release: Release) => import(await bundleRelease(release, MIGRATIONS_ENTRY));

async function createMigratedDatabase(release: Release): Promise<Database> {
  const database = await createPostgres();
  await runPsql(database, release);
  return database;
}

/** Pipes the migration script of `release` into psql. */
async function runPsql({ url }: Database, release: Release) {
  const { postgresMigrationSql } = await importMigrations(release);
  const psql = join(dirname(realpathSync(requireProgram('postgres'))), 'psql');
  const run = promisify(execFile)(psql, ['--no-psqlrc', '--quiet', '--dbname', url]);
  run.child.stdin!.end(postgresMigrationSql());
  expect((await run).stderr).not.toMatch(/ERROR|WARNING/);
}

async function runTypeOrmMigrations({ url }: Database, migrations: any[]) {
  const dataSource = await new DataSource({ type: 'postgres', url, migrations }).initialize();
  try {
    return (await dataSource.runMigrations()).map(({ name }) => name);
  } finally {
    await dataSource.destroy();
  }
}

/** Runs `sql` in a transaction that stays open until the returned function is called. */
async function openTransaction({ url }: Database, sql: string) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  await client.query(`BEGIN; ${sql}`);
  return () => client.query('COMMIT').then(() => client.end());
}

/** CREATE INDEX CONCURRENTLY waits for every older snapshot before it marks the index as valid. */
const blockIndexBuild = (database: Database) =>
  openTransaction(database, 'SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT');

const findBackends = (database: Database, condition: string) =>
  database.query(`SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND ${condition}`);

const IS_BLOCKED_BUILD = `query LIKE 'CREATE INDEX CONCURRENTLY%' AND wait_event = 'virtualxid'`;

const readNextIndex = async (database: Database) =>
  (
    await database.query(`SELECT indexrelid AS oid, indisvalid AS "isValid" FROM pg_index
      WHERE indexrelid = to_regclass('task_queue.history_next')`)
  )[0];

/** Returns the version suffixes of the installed functions and types, and the one that `enqueue` calls. */
async function readSuffixes(database: Database) {
  const [suffixes] = await database.query(`SELECT
    ARRAY(SELECT DISTINCT substring(name FROM '_v(\\d+)$')::int FROM (
      SELECT proname, pronamespace FROM pg_proc UNION SELECT typname, typnamespace FROM pg_type) AS objects (name, schema)
      WHERE schema = 'task_queue'::regnamespace AND name ~ '_v\\d+$' ORDER BY 1) AS installed,
    substring(pg_get_functiondef('task_queue.enqueue'::regproc) FROM '_v(\\d+)')::int AS enqueue`);
  return suffixes;
}

async function expectTaskToComplete({ tasks }: AppProcess, options = {}) {
  const { id } = await tasks.enqueue('plain', {}, options);
  expect(await tasks.waitFor(id, { timeout: false })).toMatchObject({ status: 'COMPLETED' });
}

describeWith('postgres', 'the migration from 0.1.0, on PostgreSQL', () => {
  it('lets a worker of 0.1.0 run while it waits for a long transaction, and keeps the grants', async () => {
    const database = await createMigratedDatabase('0.1.0');
    const url = new URL(database.url);
    const role = (url.username = `${database.name}_app`);
    await database.query(`CREATE ROLE ${role} LOGIN;
      GRANT USAGE ON SCHEMA task_queue TO ${role};
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA task_queue, public TO ${role};
      GRANT USAGE ON ALL SEQUENCES IN SCHEMA task_queue, public TO ${role};
      ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
      ALTER DEFAULT PRIVILEGES IN SCHEMA task_queue GRANT EXECUTE ON FUNCTIONS TO ${role}`);
    const [oldApp, migratingApp, newApp] = await Promise.all([
      startApp('0.1.0', url.href),
      forkApp('current', database.url, { worker: false }),
      forkApp('current', url.href, { migrate: false }),
    ]);
    const commit = await openTransaction(database, `SELECT task_queue.enqueue('backlog', '{}', unique_key => 'long')`);
    const booted = migratingApp.boot();
    await waitUntil(async () => (await findBackends(database, `wait_event = 'PgSleep'`)).length > 0);

    for (const uniqueKey of [1, 2, 3]) await expectTaskToComplete(oldApp, { uniqueKey, uniqueFor: '1h' });
    expect(await database.readVersions()).toEqual({ version: 1 });
    await commit();
    await booted;

    expect(await oldApp.tasks.enqueue('plain', {}, { uniqueKey: 1 })).toMatchObject({ created: false });
    await expectTaskToComplete(newApp, { uniqueKey: 4, uniqueFor: '1h' });
    await Promise.all([oldApp, migratingApp, newApp].map((app) => app.kill()));
  });

  it('adds one TypeORM migration to the one that an app has run', async () => {
    const database = await createPostgres();
    const { taskQueueMigrations: listOldMigrations } = await importMigrations('0.1.0');
    expect(await runTypeOrmMigrations(database, listOldMigrations())).toEqual(['TaskQueue_task_queue_1000000000001']);
    expect(await runTypeOrmMigrations(database, taskQueueMigrations())).toEqual(['TaskQueue_task_queue_1000000000002']);

    expect(await database.readVersions()).toEqual({ version: 2, minVersion: 2 });
    expect(await readSuffixes(database)).toEqual({ installed: [2], enqueue: 2 });
  });
});

describeWith('postgres', 'a migration to the next version, on PostgreSQL', () => {
  it('resumes after it was killed, and rebuilds the invalid index', async () => {
    const database = await createMigratedDatabase('current');
    const [killedApp, currentApp, nextApp] = await Promise.all([
      forkApp('next', database.url),
      forkApp('current', database.url),
      forkApp('next', database.url),
    ]);
    const unblock = await blockIndexBuild(database);
    const killedBoot = killedApp.boot().catch((error) => error);
    await waitUntil(async () => (await findBackends(database, IS_BLOCKED_BUILD)).length > 0);
    await killedApp.kill();
    const [{ pid }] = await findBackends(database, IS_BLOCKED_BUILD);
    await database.query('SELECT pg_terminate_backend($1, 60000)', [pid]);
    await unblock();

    expect(await killedBoot).toMatchObject({ message: expect.stringContaining('SIGKILL') });
    const invalidIndex = await readNextIndex(database);
    expect(invalidIndex.isValid).toBe(false);
    expect(await database.readVersions()).toEqual({ version: CURRENT_VERSION, minVersion: CURRENT_VERSION });
    await expectTaskToComplete(currentApp);

    await expectTaskToComplete(nextApp);
    expect(await readNextIndex(database)).toEqual({ isValid: true, oid: expect.any(Number) });
    expect(await readNextIndex(database)).not.toMatchObject({ oid: invalidIndex.oid });
    expect(await database.readVersions()).toEqual({ version: NEXT_VERSION, minVersion: CURRENT_VERSION });
    await Promise.all([currentApp.kill(), nextApp.kill()]);
  });

  it('can be run again in psql, by either release', async () => {
    const database = await createMigratedDatabase('0.1.0');
    await runPsql(database, 'next');
    const index = await readNextIndex(database);
    expect(index.isValid).toBe(true);
    await runPsql(database, 'next');
    await runPsql(database, 'current');

    expect(await readNextIndex(database)).toEqual(index);
    expect(await database.readVersions()).toEqual({ version: NEXT_VERSION, minVersion: CURRENT_VERSION });
    expect(await readSuffixes(database)).toEqual({ installed: [CURRENT_VERSION, NEXT_VERSION], enqueue: NEXT_VERSION });
  });

  it('builds the index in the transaction of a TypeORM migration', async () => {
    const database = await createPostgres();
    const { taskQueueMigrations: listNextMigrations } = await importMigrations('next');

    expect(await runTypeOrmMigrations(database, listNextMigrations())).toHaveLength(NEXT_VERSION);
    expect((await readNextIndex(database)).isValid).toBe(true);
  });

  it("lets a rollback install its missing functions, and keeps the next release's enqueue", async () => {
    const database = await createMigratedDatabase('next');
    expect(await readSuffixes(database)).toEqual({ installed: [NEXT_VERSION], enqueue: NEXT_VERSION });
    const currentApp = forkApp('current', database.url);
    await expect(startApp('current', database.url, { migrate: false })).rejects.toMatchObject({
      code: 'SCHEMA_MISMATCH',
      message: expect.stringMatching(/lacks the SQL functions.*npx nestjs-task-queue migrate/),
    });

    await expectTaskToComplete(await currentApp);
    expect(await readSuffixes(database)).toEqual({ installed: [CURRENT_VERSION, NEXT_VERSION], enqueue: NEXT_VERSION });
    await (await currentApp).kill();
  });

  it("drops the functions of versions below the minimum, but not the app's own or another queue's", async () => {
    const database = await createMigratedDatabase('current');
    const { postgresMigrationSql } = await importMigrations('current');
    await database.query(postgresMigrationSql('other_queue'));
    await database.query(`CREATE FUNCTION task_queue.get_price_v1() RETURNS int LANGUAGE sql AS 'SELECT 1'`);
    await runPsql(database, 'breaking');
    await runPsql(database, 'current');

    expect(await readSuffixes(database)).toEqual({ installed: [1, NEXT_VERSION], enqueue: NEXT_VERSION });
    expect(await database.query(`SELECT other_queue.enqueue('plain')`)).toEqual([{ enqueue: '1' }]);
  });
});

describeWith(['postgres', 'pgbouncer'], 'a migration behind PgBouncer, on PostgreSQL', () => {
  it('outlasts statement_timeout while other instances wait, and leaves no lock or setting behind', async () => {
    const database = await createMigratedDatabase('current');
    const { url, stop } = await startPgBouncer(database.url);
    afterFile(stop);
    const apps = await Promise.all([1, 2, 3].map(() => forkApp('next', url, { worker: false })));
    await database.query(`ALTER DATABASE ${database.name} SET statement_timeout = '2s'`);
    const unblock = await blockIndexBuild(database);
    const booted = Promise.all(apps.map((app) => app.boot()));
    const isPastTimeout = `${IS_BLOCKED_BUILD} AND query_start < now() - interval '2.5s'`;
    await Promise.race([booted, waitUntil(async () => (await findBackends(database, isPastTimeout)).length > 0)]);
    const index = await readNextIndex(database);
    await unblock();
    await booted;

    expect(await readNextIndex(database)).toEqual({ ...index, isValid: true });
    expect(await database.readVersions()).toEqual({ version: NEXT_VERSION, minVersion: CURRENT_VERSION });
    expect(await findBackends(database, `pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')`)).toEqual([]);
    const sql = `SELECT current_setting('statement_timeout') AS timeout FROM pg_sleep(0.1)`;
    const settings = await Promise.all(Array.from({ length: 10 }, () => queryOnce(url, sql)));
    expect(new Set(settings.flat().map(({ timeout }) => timeout))).toEqual(new Set(['2s']));
  });
});
