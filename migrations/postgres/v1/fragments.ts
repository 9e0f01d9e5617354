/**
 * Operations are PL/pgSQL functions because those keep their plans on the server, which gives the speed of prepared
 * statements and also works through PgBouncer.
 *
 * A queue's tables go from empty to millions of rows between two ANALYZEs, so a cached plan must be right at any size.
 * These settings, which last only for the call, leave the planner nothing but nested loops over ordered index scans.
 * Where two indexes could still serve, the query hides a column from one of them (`type || ''`, `id + 0`).
 */
export const INDEX_PLANS = `LANGUAGE plpgsql
  SET enable_seqscan = off SET enable_bitmapscan = off SET enable_indexonlyscan = off
  SET enable_hashjoin = off SET enable_mergejoin = off SET enable_sort = off SET enable_incremental_sort = off
  SET jit = off SET plan_cache_mode = force_generic_plan`;

/** A claim's reply is up to 8 MB, and would be written to a temporary file twice on its way out. */
export const ROOM_FOR_PAYLOADS = `SET work_mem = '32MB'`;

/** Not now(), which is when a caller's long transaction began. */
export const NOW = 'statement_timestamp()';

export const ms = (milliseconds: string): string => `(${milliseconds}) * interval '1 millisecond'`;

export const epochMs = (time: string): string => `(date_part('epoch', ${time}) * 1000)::bigint`;

export const msBetween = (from: string, to: string): string => `ceil(date_part('epoch', ${to} - ${from}) * 1000)`;

export const SECOND_FINISHED = `date_bin('1 second', finished_at, '2000-01-01Z')`;

/** To follow FROM and a table: its rows whose id is in a multirange, at one descent of the index for each run of ids. */
export const inRuns = (ids: string): string => `unnest(${ids}) run WHERE id >= lower(run) AND id < upper(run)`;

export const waitingState = (s: string, runAt: string): string =>
  `CASE WHEN ${runAt} <= ${NOW} THEN 'ready' ELSE 'scheduled' END::${s}.state`;

/** Held in shared mode by each open transaction that has added dependencies. */
export const dependencyLock = (s: string): string => `'${s}.dependency'::regclass::integer, 0`;
