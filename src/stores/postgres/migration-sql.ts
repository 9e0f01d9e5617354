import {
  DEFAULT_SCHEMA,
  type IndexStep,
  POSTGRES_SCHEMA_VERSION,
  POSTGRES_SCHEMA_VERSIONS,
  quoteSchema,
} from '../../../migrations/postgres/index.js';
import { getFunctionsSql } from './sql/index.js';

/** The SQL of one step. It changes nothing unless the schema is exactly at that step, so it is safe to run again. */
export interface MigrationStep {
  version: number;
  /** Applies the step in one transaction. For an index step, it builds the index only if `concurrentSql` has not. */
  sql: string;
  /** For an index step: a query that returns the statements to run outside a transaction, before `sql`. */
  concurrentSql?: string;
}

/**
 * Workers queue behind a step that waits for a table lock. After this timeout, the step releases its locks and
 * retries. The waits of one attempt add up to less than `deadlock_timeout` (1 s), so no worker is aborted by a deadlock.
 */
const LOCK_TIMEOUT = '200ms';
const LOCK_RETRY_DELAY_SECONDS = 0.5;

/** The comment on each versioned function and type. It tells them from the app's own, which may share the schema. */
const VERSION_COMMENT = 'nestjs-task-queue version ';

/** The settings are read from `pg_settings`, because `transaction_timeout` exists only in PostgreSQL 17 and later. */
const setTimeouts = (value: string): string => `DO $$ BEGIN
  PERFORM set_config(name, ${value}, false) FROM pg_settings
  WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout');
END $$;`;
export const DISABLE_TIMEOUTS: string = setTimeouts(`'0'`);
const RESET_TIMEOUTS = setTimeouts('NULL');

/** Returns the key of the advisory lock that serializes migrations. Version 1 uses the same key. */
export const getMigrationLockKey = (schemaName: string): string =>
  `hashtextextended('nestjs-task-queue ${schemaName}', 0)`;

/** Returns the steps up to `targetVersion`. If that is this release's version, the last step installs its functions. */
export function listMigrationSteps(
  schemaName: string,
  targetVersion: number = POSTGRES_SCHEMA_VERSION,
): MigrationStep[] {
  const steps = POSTGRES_SCHEMA_VERSIONS.slice(0, targetVersion).flatMap((_, index) =>
    listVersionSteps(schemaName, index + 1),
  );
  return targetVersion < POSTGRES_SCHEMA_VERSION ? steps : [...steps, createFunctionsStep(schemaName)];
}

/**
 * Returns a script that brings the schema up to `version`, from whichever version it has. It is safe to run again, and
 * on many connections at once under READ COMMITTED. An index step uses `\gexec`, which only psql understands.
 */
export function postgresMigrationSql(
  schema: string = DEFAULT_SCHEMA,
  version: number = POSTGRES_SCHEMA_VERSION,
): string {
  return listMigrationSteps(schema, version)
    .map(({ sql, concurrentSql }) =>
      concurrentSql ? `\\set ON_ERROR_STOP on\n${DISABLE_TIMEOUTS}\n${concurrentSql} \\gexec\n${sql}` : sql,
    )
    .join('\n');
}

/** Returns this release's functions and types that have a version suffix. */
export function listVersionedObjects(): Array<{ kind: string; name: string }> {
  const definitions = getFunctionsSql('schema').matchAll(/CREATE (?:OR REPLACE )?(FUNCTION|TYPE) schema\.(\w+_v\d+)/g);
  return Array.from(definitions, ([, kind, name]) => ({ kind: kind!, name: name! }));
}

function listVersionSteps(schemaName: string, version: number): MigrationStep[] {
  const schema = quoteSchema(schemaName);
  const { minVersion, steps: definedSteps } = POSTGRES_SCHEMA_VERSIONS[version - 1]!;
  const steps = definedSteps.length > 0 ? definedSteps : [() => ''];
  return steps.map((step, index) => {
    const isPending = `(version, completed_steps) = (${version - 1}, ${index})`;
    const progress = index === steps.length - 1 ? [version, 0] : [version - 1, index + 1];
    const assignments =
      version === 1 ? 'version = 1' : `(version, completed_steps, min_version) = (${progress.join()}, ${minVersion})`;
    const body = typeof step === 'function' ? step(schema) : buildIndexInTransaction(schema, step);
    return {
      version,
      sql: buildStepSql(schemaName, isPending, `${body}\nUPDATE ${schema}.installation SET ${assignments};`),
      concurrentSql: typeof step === 'function' ? undefined : buildIndexConcurrently(schema, step, isPending),
    };
  });
}

/**
 * Wraps `body` in a block that takes the migration lock and retries after a lock timeout. `condition` and `body` can
 * read the installation's columns as variables. A column that the schema does not have yet resolves to its variable, 0.
 */
function buildStepSql(schemaName: string, condition: string, body: string): string {
  const schema = quoteSchema(schemaName);
  return `${DISABLE_TIMEOUTS}
DO $migration$
#variable_conflict use_column
DECLARE version integer := 0; min_version integer := 0; completed_steps integer := 0;
BEGIN
PERFORM pg_advisory_xact_lock(${getMigrationLockKey(schemaName)});
-- The catalogs are read as tables, because this backend's caches may predate a migration that it waited for.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '${schemaName}') THEN CREATE SCHEMA ${schema}; END IF;
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '${schemaName}' AND tablename = 'installation') THEN
  SELECT version, min_version, completed_steps INTO version, min_version, completed_steps FROM ${schema}.installation;
END IF;
SET LOCAL lock_timeout = '${LOCK_TIMEOUT}';
WHILE ${condition} LOOP BEGIN
${body}
EXIT;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
  RAISE NOTICE 'The task queue migration is waiting for another transaction to release a lock.';
  PERFORM pg_sleep(${LOCK_RETRY_DELAY_SECONDS});
END; END LOOP;
END $migration$;
${RESET_TIMEOUTS}
`;
}

/** A concurrent build that is interrupted leaves an invalid index, which `IF NOT EXISTS` alone would accept. */
const isIndexInvalid = (qualifiedName: string): string =>
  `EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('${qualifiedName}') AND NOT indisvalid)`;

function buildIndexConcurrently(schema: string, { index, table, definition }: IndexStep, isPending: string): string {
  return `SELECT statement FROM ${schema}.installation, unnest(ARRAY[
  CASE WHEN ${isIndexInvalid(`${schema}.${index}`)} THEN 'DROP INDEX CONCURRENTLY ${schema}.${index}' END,
  $index$CREATE INDEX CONCURRENTLY IF NOT EXISTS ${index} ON ${schema}.${table} ${definition}$index$
]) statement WHERE ${isPending} AND statement IS NOT NULL`;
}

function buildIndexInTransaction(schema: string, { index, table, definition }: IndexStep): string {
  // CREATE INDEX IF NOT EXISTS would lock the table even if the index exists.
  return `IF ${isIndexInvalid(`${schema}.${index}`)} THEN DROP INDEX ${schema}.${index}; END IF;
IF to_regclass('${schema}.${index}') IS NULL THEN CREATE INDEX ${index} ON ${schema}.${table} ${definition}; END IF;`;
}

/** Installs this release's functions, and drops those of the versions that may no longer run. */
function createFunctionsStep(schemaName: string): MigrationStep {
  const schema = quoteSchema(schemaName);
  const version = POSTGRES_SCHEMA_VERSION;
  const comments = listVersionedObjects().map(
    ({ kind, name }) => `COMMENT ON ${kind} ${schema}.${name} IS '${VERSION_COMMENT}${version}';`,
  );
  const body = `DECLARE
  obsolete record;
  -- enqueue has no version suffix. On a newer schema it belongs to a newer release, so its definition is restored.
  newer_enqueue text := CASE WHEN version > ${version} THEN pg_get_functiondef(
    to_regprocedure('${schema}.enqueue(text, jsonb, timestamptz, integer, integer, text, text, text, text)')) END;
BEGIN
${getFunctionsSql(schema)}
${comments.join('\n')}
IF newer_enqueue IS NOT NULL THEN EXECUTE newer_enqueue; END IF;
FOR obsolete IN SELECT object.type, object.identity FROM pg_description, pg_identify_object(classoid, objoid, 0) object
  WHERE substring(description FROM '^${VERSION_COMMENT}([0-9]+)$')::integer < min_version
    AND object.schema = quote_ident('${schemaName}')
  ORDER BY object.type = 'type'
LOOP
  EXECUTE format('DROP %s %s', obsolete.type, obsolete.identity);
END LOOP;
END;`;
  return { version, sql: buildStepSql(schemaName, `${version} BETWEEN min_version AND version`, body) };
}
