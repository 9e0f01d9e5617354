import type { Claim, WorkerClaim } from '../../../core/store/claim.js';
import type {
  ClaimedTask,
  ClaimRequest,
  ClaimResult,
  ConditionalClaimRequest,
  ReconcileReport,
} from '../../../core/store/worker.store.js';
import { getSqlState, isStatementError } from '../driver/errors.js';
import { PREPARE } from '../driver/prepared-statements.js';
import { formatNumberArray, type Row } from '../driver/sql-executor.js';
import { formatMultirange } from '../id-ranges.js';
import { LEASE_REVOKED } from '../sql/claim.js';
import { VERSION } from '../sql/fragments.js';
import type { StoreContext } from '../store-context.js';
import { endTransactions, tagOf } from '../transaction/tags.js';
import { attachLargePayloads, extractLargePayloads, parseClaimRows } from './claim-rows.js';
import { ClaimCursors, PRIORITY_BOUND } from './cursors.js';
import { Rescanner } from './rescanner.js';

/**
 * The server commits a claim only after it has sent the response. If a large response is never read, the tasks stay
 * locked, so claim statements are tagged and terminated like business transactions. No task has the id 0.
 */
const createPseudoClaim = (worker: string): WorkerClaim => ({ worker, id: '0', claim: 0 });

/** Runs transaction 1, and tracks the rows of `claim_batch`, which record the tasks that a worker has claimed. */
export class Claimer {
  readonly rescanner: Rescanner;
  private readonly cursors = new ClaimCursors();
  /** The claim batches whose response arrived. The worker owns or has settled each of their tasks. */
  private acknowledgedBatchIds: string[] = [];
  /** A statement failed without a response from the server, which may still be running it. */
  private hasAbandonedStatement = false;

  constructor(private readonly db: StoreContext) {
    this.rescanner = new Rescanner(db, this.cursors);
    db.notifier.subscribe((notification) => this.cursors.applyNotification(notification));
  }

  async claim(request: ClaimRequest): Promise<ClaimResult> {
    const requestBound = request.minPriority === undefined ? PRIORITY_BOUND : -request.minPriority;
    const { selected, maxNegatedPriority } = this.cursors.selectTypes(request.types);
    const result = await this.claimTypes({ ...request, types: selected }, Math.min(requestBound, maxNegatedPriority));
    if (result.tasks.length > 0 || selected.length === request.types.length) return result;
    return this.claimTypes(request, requestBound);
  }

  /** If `settledIds` is given, the SQL function removes them from the running tasks and does not check the others. */
  async claimIfVersion(request: ConditionalClaimRequest, settledIds?: string[]): Promise<ClaimedTask[] | undefined> {
    const { worker, type, version, ids, rate, inlineBytes } = request;
    const rows = await this.queryAsWorker(
      worker,
      `SELECT * FROM ${this.db.quotedSchema}.claim_if_version_${VERSION}($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
      [
        worker,
        type,
        version,
        formatMultirange(ids),
        rate?.scope,
        rate?.windowMs,
        rate?.stepMs,
        this.db.clock.offsetMs,
        inlineBytes,
        settledIds && formatMultirange(settledIds),
      ],
    );
    if (!rows) return [];
    if (rows.length === 0) return undefined;
    const [batchId, claimedAt, encodedRows] = rows[0]!;
    if (!batchId) return [];
    this.acknowledgedBatchIds.push(batchId);
    return attachLargePayloads(parseClaimRows(encodedRows!, type, Number(claimedAt)), extractLargePayloads(rows));
  }

  async reconcile(worker: string, ownedClaims: Claim[]): Promise<ReconcileReport> {
    if (this.hasAbandonedStatement) await endTransactions(this.db, [createPseudoClaim(worker)]);
    this.hasAbandonedStatement = false;
    const text = `SELECT ${this.db.quotedSchema}.reconcile_claims_${VERSION}($1, $2, $3, $4)`;
    const rows = await this.queryAsWorker(worker, text, [
      worker,
      formatNumberArray(ownedClaims.map(({ id }) => id)),
      formatNumberArray(ownedClaims.map(({ claim }) => claim)),
      formatNumberArray(this.acknowledgedBatchIds),
    ]);
    if (!rows) return { orphanedClaims: [], revokedClaims: ownedClaims, confirmedAt: 0 };
    const { batchId, ...report } = JSON.parse(rows[0]![0]!) as ReconcileReport & { batchId: string | null };
    this.acknowledgedBatchIds = batchId === null ? [] : [batchId];
    return report;
  }

  /** The comment on the SQL function `claim_tasks` describes the rows that this reads. */
  private async claimTypes(request: ClaimRequest, maxNegatedPriority: number): Promise<ClaimResult> {
    const { worker, types, budget, inlineBytes } = request;
    const cursors = types.flatMap(({ type }) => this.cursors.beginClaim(type));
    const sentAt = performance.now();
    const rows = await this.queryAsWorker(
      worker,
      `SELECT * FROM ${this.db.quotedSchema}.claim_tasks_${VERSION}($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
      [
        worker,
        types.map(({ type }) => type),
        formatNumberArray(types.map(({ limit }) => limit)),
        formatNumberArray(types.map(({ cost }) => cost)),
        budget,
        maxNegatedPriority,
        formatNumberArray(cursors.map(({ negatedPriority }) => negatedPriority)),
        formatNumberArray(cursors.map(({ minTaskId }) => minTaskId)),
        inlineBytes,
      ],
    );
    if (!rows) return { tasks: [], drainedTypes: types.map(({ type }) => type) };

    this.rescanner.recordClaim(performance.now() - sentAt);
    const largePayloads = extractLargePayloads(rows);
    const batchRow = rows.at(-1)?.[0] === null ? rows.pop() : undefined;
    if (batchRow) this.acknowledgedBatchIds.push(batchRow[2]!);
    const taskLists: ClaimedTask[][] = [];
    const drainedRangeCounts = types.map(() => 0);
    for (const [rangeIndex, negatedPriority, nextId, encodedRows] of rows) {
      const cursorIndex = Number(rangeIndex) - 1;
      const typeIndex = cursorIndex >> 1;
      const cursor = cursors[cursorIndex]!;
      cursor.isDrained = negatedPriority === null;
      if (cursor.isDrained) drainedRangeCounts[typeIndex]!++;
      else Object.assign(cursor, { negatedPriority: Number(negatedPriority), minTaskId: Number(nextId) });
      if (encodedRows) taskLists.push(parseClaimRows(encodedRows, types[typeIndex]!.type, Number(batchRow![3])));
    }
    return {
      tasks: attachLargePayloads(taskLists.length === 1 ? taskLists[0]! : taskLists.flat(), largePayloads),
      drainedTypes: types.filter((_, index) => drainedRangeCounts[index] === 2).map(({ type }) => type),
    };
  }

  /** Returns undefined if the worker's lease was revoked. The worker's next heartbeat reports that. */
  private async queryAsWorker(worker: string, text: string, values: unknown[]): Promise<Row[] | undefined> {
    try {
      return await this.db.pool.execute({ tag: tagOf(createPseudoClaim(worker)), text: `${text} ${PREPARE}`, values });
    } catch (error) {
      if (getSqlState(error) === LEASE_REVOKED) return undefined;
      this.hasAbandonedStatement ||= !isStatementError(error);
      throw error;
    }
  }
}
