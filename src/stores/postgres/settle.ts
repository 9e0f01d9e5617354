import type { Claim } from '../../core/store/claim.js';
import type { ClaimDetails, Settlement, SettleReport } from '../../core/store/worker.store.js';
import { PREPARE } from './driver/prepared-statements.js';
import { formatNumberArray, queryJson } from './driver/sql-executor.js';
import { toIdRanges } from './id-ranges.js';
import { VERSION } from './sql/fragments.js';
import { queryAndNotify, type StoreContext } from './store-context.js';
import { toNewTaskRow } from './task-rows.js';
import { endTransactions } from './transaction/tags.js';

interface BulkResult {
  hasDependents: boolean;
  /** Null if every task was settled. */
  settledIds: string[] | null;
}

/** A smaller batch does not justify a statement of its own. */
const MIN_BULK_SIZE = 10;

/** Settles plain completions and failures in bulk, with a statement for each claim number, and all others row by row. */
export async function settleClaims(db: StoreContext, settlements: Settlement[]): Promise<SettleReport> {
  const completions = new Map<number, Settlement[]>();
  const failures = new Map<number, Settlement[]>();
  const remaining: Settlement[] = [];
  for (const settlement of settlements) {
    const byClaim = isPlainCompletion(settlement) ? completions : isPlainFailure(settlement) ? failures : undefined;
    if (!byClaim) remaining.push(settlement);
    else if (!byClaim.get(settlement.claim)?.push(settlement)) byClaim.set(settlement.claim, [settlement]);
  }

  let hasDependents = false;
  for (const [claim, batch] of [...completions, ...failures]) {
    const isCompletion = batch[0]!.status === 'COMPLETED';
    const useBulk = batch.length >= MIN_BULK_SIZE || (isCompletion && completions.size === 1);
    const result = useBulk ? await (isCompletion ? completeTasks : failTasks)(db, claim, batch) : undefined;
    if (result?.hasDependents) hasDependents = true;
    if (result?.settledIds === null) continue;
    const settledIds = new Set(result?.settledIds);
    for (const settlement of batch) if (!settledIds.has(settlement.id)) remaining.push(settlement);
  }
  if (remaining.length === 0) return { statuses: settlements.map(() => 'applied'), hasDependents };

  const report = await settleRowByRow(db, remaining);
  const statuses = new Map(remaining.map((settlement, index) => [settlement, report.statuses[index]!]));
  return {
    statuses: settlements.map((settlement) => statuses.get(settlement) ?? 'applied'),
    hasDependents: hasDependents || report.hasDependents,
  };
}

function isPlainCompletion({ status, progress }: Settlement): boolean {
  return status === 'COMPLETED' && progress === undefined;
}

function isPlainFailure({ status, progress, fence, errorHandlerTask, attempt, errorMessage }: Settlement): boolean {
  if (status !== 'ERROR' || progress !== undefined || fence || errorHandlerTask) return false;
  return errorMessage !== undefined && attempt?.error === errorMessage;
}

function completeTasks(db: StoreContext, claim: number, batch: Settlement[]): Promise<BulkResult> {
  const hasResults = batch.some(({ result }) => result !== undefined);
  const ids = batch.map(({ id }) => id);
  const [firstIds, lastIds] = hasResults ? [ids, ids] : toIdRanges(ids);
  return queryJson(db.pool, `SELECT ${db.quotedSchema}.complete_tasks_${VERSION}($1, $2, $3, $4, $5, $6) ${PREPARE}`, [
    claim,
    batch.length,
    formatNumberArray(firstIds),
    formatNumberArray(lastIds),
    hasResults ? batch.map(({ result }) => result).join('\n') : null,
    batch.some(({ committed }) => committed),
  ]);
}

function failTasks(db: StoreContext, claim: number, batch: Settlement[]): Promise<BulkResult> {
  const ids = formatNumberArray(batch.map(({ id }) => id));
  const attempts = batch.map(({ attempt }) => JSON.stringify(attempt)).join('\n');
  return queryJson(
    db.pool,
    `SELECT ${db.quotedSchema}.fail_tasks_${VERSION}($1, $2, $3, string_to_array($4, E'\\n')::jsonb[]) ${PREPARE}`,
    [claim, batch.length, ids, attempts],
  );
}

async function settleRowByRow(db: StoreContext, settlements: Settlement[]): Promise<SettleReport> {
  const fenced = settlements.filter(({ fence }) => fence);
  if (fenced.length > 0) await endTransactions(db, fenced);
  const json = JSON.stringify(settlements.map(toSettlementRow));
  return queryAndNotify(db, `SELECT ${db.quotedSchema}.settle_claims_${VERSION}($1) ${PREPARE}`, [json]);
}

function toSettlementRow(settlement: Settlement): object {
  const { errorHandlerTask } = settlement;
  return errorHandlerTask ? { ...settlement, errorHandlerTask: toNewTaskRow(errorHandlerTask) } : settlement;
}

export async function updateClaimedTask(
  db: StoreContext,
  { id, claim }: Claim,
  { progress, isolated }: Pick<ClaimDetails, 'progress' | 'isolated'>,
): Promise<boolean> {
  const rows = await db.pool.queryRows(
    `UPDATE ${db.quotedSchema}.task SET progress = coalesce($3, progress), alone = coalesce($4, alone) WHERE id = (
      SELECT id FROM ${db.quotedSchema}.task WHERE id = $1 AND claim = $2 AND worker IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED)
    RETURNING 1`,
    [id, claim, progress, isolated],
  );
  return rows.length > 0;
}
