import type { WorkerClaim } from '../../../core/store/claim.js';
import type { StoreContext } from '../store-context.js';

/**
 * Every statement of a business transaction begins with this comment. `pg_stat_activity` shows a backend's last
 * statement, so the transaction can be found and ended from anywhere, through PgBouncer too, at no cost to it.
 */
export function tagOf({ worker, id, claim }: WorkerClaim): string {
  return `/*task ${worker} ${id}.${claim}*/`;
}

const TAG = `split_part(query, '*/', 1) || '*/'`;
const OPEN_TRANSACTIONS = `pg_stat_activity WHERE state <> 'idle' AND pg_has_role(usesysid, 'USAGE')`;

/** Frees the locks of a frozen worker, and stops a statement that its worker has given up. */
export async function endTransactions(db: StoreContext, claims: WorkerClaim[]): Promise<void> {
  await db.pool.queryRows(`SELECT pg_terminate_backend(pid) FROM ${OPEN_TRANSACTIONS} AND ${TAG} = ANY ($1)`, [
    claims.map(tagOf),
  ]);
}

export async function endTransactionsOfWorker(db: StoreContext, worker: string): Promise<void> {
  await db.pool.queryRows(`SELECT pg_terminate_backend(pid) FROM ${OPEN_TRANSACTIONS} AND starts_with(query, $1)`, [
    `/*task ${worker} `,
  ]);
}

/** Those of the tags for which the server is running no statement. */
export async function idleTags(db: StoreContext, tags: string[]): Promise<string[]> {
  const rows = await db.pool.queryRows(
    `SELECT unnest($1::text[]) WHERE current_setting('track_activities')::boolean
    EXCEPT SELECT ${TAG} FROM pg_stat_activity WHERE state = 'active'`,
    [tags],
  );
  return rows.map(([tag]) => tag!);
}
