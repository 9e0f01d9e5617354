/**
 * The schema version, which ends the name of each function and of the composite type. Two releases can therefore run
 * on one database, each with its own functions. A change to a released function requires a new schema version.
 */
export const VERSION = 'v2';

/**
 * Operations are PL/pgSQL functions because those cache their plans on the server, which gives the speed of prepared
 * statements and also works through PgBouncer.
 *
 * A queue's tables grow from empty to millions of rows between two ANALYZEs, so a cached plan must suit any size.
 * These settings, which last only for the call, restrict the planner to nested loops over ordered index scans.
 * Where two indexes could still serve a query, it hides a column from one of them (`type || ''`, `id + 0`).
 */
export const INDEX_PLANS = `LANGUAGE plpgsql
  SET enable_seqscan = off SET enable_bitmapscan = off SET enable_indexonlyscan = off
  SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
  SET jit = off SET plan_cache_mode = force_generic_plan`;

/** `now()` is unsuitable, because it is the start of the caller's transaction, which may be long. */
export const NOW = 'statement_timestamp()';

/** Must equal the expression of the index `history_group`. */
export const FINISHED_SECOND = `date_bin('1 second', finished_at, '2000-01-01Z')`;

export const quoteLiteral = (text: string): string => `'${text.replaceAll("'", "''")}'`;

export const toInterval = (ms: string): string => `(${ms}) * interval '1 millisecond'`;

export const toEpochMs = (time: string): string => `(date_part('epoch', ${time}) * 1000)::bigint`;

export const diffMs = (from: string, to: string): string => `ceil(date_part('epoch', ${to} - ${from}) * 1000)`;

/** Follows `FROM <table>,`. Selects the rows whose id is in a multirange, with one index descent for each range. */
export const inIdRanges = (multirange: string): string =>
  `unnest(${multirange}) id_range WHERE id >= lower(id_range) AND id < upper(id_range)`;

/** Returns the state of a task that is not blocked. */
export const getPendingState = (schema: string, runAt: string): string =>
  `CASE WHEN ${runAt} <= ${NOW} THEN 'ready' ELSE 'scheduled' END::${schema}.state`;

/** Each open transaction that has inserted dependencies holds this advisory lock in shared mode. */
export const getDependencyLockKey = (schema: string): string => `'${schema}.dependency'::regclass::integer, 0`;

/** Builds a `PostgresNotification` as JSON. */
export const buildNotification = (types: string, minTaskId: string, dueInMs = 'NULL'): string =>
  `json_strip_nulls(json_build_object('types', ${types}, 'minTaskId', ${minTaskId}, 'dueInMs', ${dueInMs}))`;

/** Applies `QueueClock.offsetTypes`, which the function receives as `p_types`. */
export const TYPE_IS_SELECTED = '(p_types IS NULL OR type = ANY (p_types))';
