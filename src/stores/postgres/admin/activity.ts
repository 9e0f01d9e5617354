import type { Timeline, TimelineRequest } from '../../../core/store/admin.store.js';
import { type Activity, ACTIVITY_STEP_MS } from '../../../core/store/maintenance.store.js';
import { queryObjects, type SqlExecutor } from '../driver/sql-executor.js';
import { selectFirstOfEach, toFractionalEpochMs } from './fragments.js';
import { sampleTable } from './sample.js';

/** With more due tasks than this, the timeline is estimated from a sample. */
const MAX_EXACT_BACKLOG = 10_000;

export function sumActivity(executor: SqlExecutor, schema: string, windowMs: number): Promise<Activity[]> {
  return queryObjects<Activity>(
    executor,
    `SELECT type, sum(completed) AS completed, sum(failed) AS failed, sum(run_ms) AS "runMs",
      max(max_run_ms) AS "maxRunMs", sum(wait_ms) AS "waitMs"
    FROM ${schema}.activity WHERE at > now() - $1 * interval '1 millisecond' GROUP BY type`,
    [windowMs],
  );
}

export async function getTimeline(
  executor: SqlExecutor,
  schema: string,
  { since, stepMs, type }: TimelineRequest,
): Promise<Timeline> {
  const toStep = (ms: string): string => `greatest(floor((${ms}) / ${stepMs}) * ${stepMs}, ${since - stepMs})`;
  const typeCondition = '($1::text IS NULL OR type = $1)';

  const ended = await queryObjects<Timeline['ended'][number]>(
    executor,
    `SELECT ${toStep('at_ms')} AS at, ${toStep(`at_ms + ${ACTIVITY_STEP_MS / 2} - (wait_ms + run_ms) / (completed + failed)`)} AS "dueAt",
      sum(completed) AS completed, sum(failed) AS failed
    FROM (SELECT ${toFractionalEpochMs('at')} AS at_ms, completed, failed, wait_ms, run_ms FROM ${schema}.activity
      WHERE at >= to_timestamp(${since / 1000}) AND ${typeCondition} AND completed + failed > 0 OFFSET 0) records
    GROUP BY 1, 2`,
    [type],
  );

  const countByStep = (source: string, scale: number): Promise<Timeline['unfinished']> =>
    queryObjects(
      executor,
      `SELECT ${toStep(toFractionalEpochMs('run_at'))} AS "dueAt", count(*) * ${scale} AS count FROM (${source}) due GROUP BY 1`,
      [type],
    );
  const types = type === undefined ? selectFirstOfEach(`${schema}.task`, ['type']) : '(SELECT $1::text AS type)';
  const exact = await countByStep(
    `SELECT ready.run_at FROM ${types} types, LATERAL (
      SELECT run_at FROM ${schema}.task WHERE type = types.type AND state = 'ready' OFFSET 0) ready
    UNION ALL SELECT run_at FROM (
      SELECT run_at, type FROM ${schema}.task WHERE state = 'scheduled' AND run_at <= now() ORDER BY run_at LIMIT ${MAX_EXACT_BACKLOG * 5}
    ) overdue WHERE ${typeCondition} LIMIT ${MAX_EXACT_BACKLOG}`,
    1,
  );
  if (sumCounts(exact) < MAX_EXACT_BACKLOG) return { ended, unfinished: exact };

  const { source, scale } = await sampleTable(executor, `${schema}.task`);
  const sampled = await countByStep(
    `SELECT run_at FROM ${source} WHERE state <> 'blocked' AND run_at <= now() AND ${typeCondition}`,
    scale,
  );
  return { ended, unfinished: sumCounts(sampled) > MAX_EXACT_BACKLOG ? sampled : exact };
}

const sumCounts = (steps: Timeline['unfinished']): number => steps.reduce((total, { count }) => total + count, 0);
