import { setTimeout as sleep } from 'node:timers/promises';
import type { Connection, Pool, PoolClient } from 'pg';
import { POSTGRES_SCHEMA_VERSION } from '../../../migrations/postgres/index.js';
import { TaskQueueError } from '../../core/errors.js';
import { noop } from '../../core/noop.js';
import { assertSchemaVersion, type SchemaVersionRange } from '../../core/schema-version.js';
import type { StoreContext } from './store-context.js';
import {
  DISABLE_TIMEOUTS,
  getMigrationLockKey,
  listMigrationSteps,
  listVersionedObjects,
  type MigrationStep,
} from './migration-sql.js';
import { clonePool } from './driver/clone-pool.js';
import { getSqlState } from './driver/errors.js';
import { queryJson, queryTextRows } from './driver/sql-executor.js';

const UNDEFINED_TABLE = '42P01';
const LOCK_POLL_INTERVAL_MS = 50;

interface Installation extends SchemaVersionRange {
  id: string;
  /** Whether all of this release's functions are installed. */
  hasFunctions: boolean;
}

/**
 * Applies the missing steps and installs the missing functions if `canMigrate` is true, and checks that this release may
 * run on the schema. Returns the installation's id. A boot that finds nothing missing only reads, and needs no DDL rights.
 */
export async function migrate(db: StoreContext, appPool: Pool, schema: string, canMigrate: boolean): Promise<string> {
  let installation = await readInstallation(db);
  if (canMigrate && (installation.version < POSTGRES_SCHEMA_VERSION || !installation.hasFunctions)) {
    // The engine's pool is unsuitable, because it limits the duration of every statement.
    const pool = clonePool(appPool, { max: 1, query_timeout: undefined, pipeline: false });
    try {
      for (const step of listMigrationSteps(schema)) await applyStep(pool, getMigrationLockKey(schema), step);
    } finally {
      await pool.end();
    }
    installation = await readInstallation(db);
  }
  assertSchemaVersion(installation, POSTGRES_SCHEMA_VERSION);
  if (!installation.hasFunctions) {
    throw new TaskQueueError(
      'SCHEMA_MISMATCH',
      `The task queue's schema lacks the SQL functions of version ${POSTGRES_SCHEMA_VERSION}. Run "npx nestjs-task-queue migrate" with this release, or start once with migrate: true.`,
    );
  }
  return installation.id;
}

async function readInstallation({ longTimeout, quotedSchema }: StoreContext): Promise<Installation> {
  const functionNames = listVersionedObjects().flatMap(({ kind, name }) => (kind === 'FUNCTION' ? name : []));
  try {
    // Version 1 has no column min_version.
    return await queryJson(
      longTimeout,
      `SELECT json_build_object('id', id, 'version', version, 'minVersion', coalesce(to_json(i) -> 'min_version', '1'),
        'hasFunctions', $1 <@ ARRAY(SELECT proname FROM pg_proc WHERE proname = ANY ($1::name[]) AND pronamespace = $2::regnamespace))
      FROM ${quotedSchema}.installation i`,
      [functionNames, quotedSchema],
    );
  } catch (error) {
    if (getSqlState(error) === UNDEFINED_TABLE) return { id: '', version: 0, minVersion: 0, hasFunctions: false };
    throw error;
  }
}

async function applyStep(pool: Pool, lockKey: string, { sql, concurrentSql }: MigrationStep): Promise<void> {
  if (concurrentSql) {
    await withMigrationLock(pool, lockKey, async (client) => {
      // A session lock outlasts the transaction. If this process is killed, it lasts until the server ends the build.
      await client.query(`SELECT pg_advisory_lock(${lockKey}); ${DISABLE_TIMEOUTS}`);
      const statements = (await queryTextRows(client, concurrentSql)).flatMap(([statement]) => [statement!, 'COMMIT']);
      await executeWithoutSync(client, ['COMMIT', ...statements]);
    });
  }
  await withMigrationLock(pool, lockKey, (client) => client.query(`${sql} COMMIT`));
}

/**
 * Calls `work` in a transaction that holds the migration lock, and then closes the connection, which discards its
 * session locks and settings. The lock is polled: a statement that waited for it would hold a snapshot, for which the
 * lock owner's CREATE INDEX CONCURRENTLY would wait in turn.
 */
async function withMigrationLock(
  pool: Pool,
  lockKey: string,
  work: (client: PoolClient) => Promise<unknown>,
): Promise<void> {
  const client = await pool.connect();
  try {
    for (;;) {
      // The idle timeout releases the lock if this process freezes or loses its network.
      await client.query(`BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s'`);
      if ((await client.query(`SELECT WHERE pg_try_advisory_xact_lock(${lockKey})`)).rowCount) break;
      await client.query('ROLLBACK');
      await sleep(LOCK_POLL_INTERVAL_MS);
    }
    await work(client);
  } finally {
    client.release(true);
  }
}

/**
 * Runs `statements` without the protocol's Sync message, so the server never reports that it is idle. A pooler in
 * transaction mode therefore keeps them on the backend that has the session's lock and settings, and closes that backend
 * when `client` disconnects. Only an explicit COMMIT commits, and `client` cannot be used again.
 */
function executeWithoutSync(client: PoolClient, statements: string[]): Promise<void> {
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  let remainingCount = statements.length;
  client.query({
    submit(connection: Connection): void {
      for (const text of statements) {
        connection.parse({ name: '', text, types: [] }, true);
        connection.bind({}, true);
        connection.execute({}, true);
      }
      connection.flush();
    },
    handleCommandComplete(): void {
      if (--remainingCount === 0) resolve();
    },
    handleError: reject,
    handleReadyForQuery: noop,
  });
  return promise;
}
