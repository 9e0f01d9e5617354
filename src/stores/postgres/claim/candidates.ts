import type { GroupTaskIds } from '../../../core/store/optimizations.js';
import type { Candidate, CandidateQuery, CandidateSnapshot, LimitUsage } from '../../../core/store/worker.store.js';
import { PREPARE } from '../driver/prepared-statements.js';
import { queryJson } from '../driver/sql-executor.js';
import { VERSION } from '../sql/fragments.js';
import type { StoreContext } from '../store-context.js';

interface EncodedSnapshot extends Omit<CandidateSnapshot, 'groups'> {
  groups: Array<LimitUsage & { name: string; tasks: string | null }>;
  /** Some of the type's tasks have not been assigned to the default group yet. */
  backfillPending: boolean | null;
}

export async function queryCandidates(db: StoreContext, query: CandidateQuery): Promise<CandidateSnapshot> {
  const { type, groups: page, limit, rateScope } = query;
  const { version, total, groups, backfillPending } = await queryJson<EncodedSnapshot>(
    db.pool,
    `SELECT ${db.quotedSchema}.query_candidates_${VERSION}($1, $2, $3, $4, $5, $6, $7) ${PREPARE}`,
    [type, page?.limit, page?.after, page?.ordered, limit, rateScope, db.clock.offsetMs],
  );
  if (backfillPending) db.notifier.deliver({ types: [type] });
  return {
    version,
    total: { ...total, freesInMs: total.freesInMs ?? undefined },
    groups: groups.map(({ name, running, started, freesInMs, tasks }) => ({
      name,
      running,
      started,
      freesInMs: freesInMs ?? undefined,
      tasks: parseCandidates(tasks, page?.ordered && running > 0 ? 'c' : 'r'),
    })),
  };
}

export async function listGroups(
  db: StoreContext,
  type: string,
  groups: string[],
  limit: number,
): Promise<GroupTaskIds[]> {
  const rows = await db.pool.queryRows(
    `SELECT * FROM ${db.quotedSchema}.list_groups_${VERSION}($1, $2, $3) ${PREPARE}`,
    [type, groups, limit],
  );
  return rows.map(([ids, priorities]) => ({
    ids: JSON.parse(`[${ids ?? ''}]`) as number[],
    priorities: priorities ? (JSON.parse(priorities) as GroupTaskIds['priorities']) : undefined,
  }));
}

/**
 * Parses the format of `encodeCandidates`, up to the first task that is not ready. In an ordered group with a running
 * task, the first entry must be that task, so `expectedFirstFlag` is `c`.
 */
function parseCandidates(text: string | null, expectedFirstFlag: string): Candidate[] {
  const tasks: Candidate[] = [];
  for (const item of text?.split(' ') ?? []) {
    const [id, priority = 0, flag = 'r'] = item.includes(':') ? item.split(':') : [item];
    if (flag !== (tasks.length === 0 ? expectedFirstFlag : 'r')) break;
    tasks.push({ id: id!, priority: Number(priority) });
  }
  return tasks;
}
