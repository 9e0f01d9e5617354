import type { Collection, Document } from 'mongodb';
import { ACTIVITY_LIFETIME_MS } from '../../../core/store/maintenance.store.js';
import { FENCE_LIFETIME_MS } from '../../../core/store/task-transaction.js';
import type { FinishedStatus } from '../../../core/task.js';
import { BATCH_SIZE, getIds, limitTo, READ_BATCH_SIZE } from '../batches.js';
import type { StoreContext } from '../context.js';
import { FINISHED_STATES, parseOutcomeId } from '../documents.js';
import { deleteEdges, findUnfinishedDependents } from '../edges.js';
import { deleteCommittedOutcomes, IS_COMMITTED } from '../outcomes.js';
import { filterIds, filterUnfinishedIds } from '../task-queries.js';
import { deleteFinishedTasks } from './delete-tasks.js';

/** Much longer than the transaction that enqueues a child can stay open. */
const ORPHAN_GRACE_PERIOD_MS = 86_400_000;

/** One kind of document to delete. */
interface PruneTarget {
  collection: { collectionName: string };
  /** A pipeline that returns at least one document if there is something to delete. */
  probe: Document[];
  /** Receives the ids that `probe` returned. Returns true if more may remain. */
  pruneBatch(probeIds: string[]): Promise<boolean>;
}

export class Pruner {
  /** For each status, the number of expired tasks that the current pass could not delete and must skip. */
  private readonly skipCounts = new Map<FinishedStatus, number>();
  /** Statuses whose pass has ended. They wait for the others, or the passes might never end in the same call. */
  private readonly exhaustedStatuses = new Set<FinishedStatus>();

  constructor(private readonly db: StoreContext) {}

  async prune(retentionMs: Partial<Record<FinishedStatus, number>>): Promise<boolean> {
    const { db } = this;
    const now = await db.clock.read();
    const matchOlderThan = (ageMs: number): Document => ({ $lte: new Date(Math.max(0, now - ageMs)) });
    const statuses = FINISHED_STATES.filter(
      (state) => retentionMs[state] !== undefined && !this.exhaustedStatuses.has(state),
    );
    const orphanFilter = { since: matchOlderThan(ORPHAN_GRACE_PERIOD_MS) };
    const targets = [
      ...statuses.map((status) => this.createTaskTarget(status, matchOlderThan(retentionMs[status]!))),
      createExpiryTarget(db, db.outcomes, { fencedAt: matchOlderThan(FENCE_LIFETIME_MS) }, 'fenced'),
      createExpiryTarget(db, db.activity, { at: matchOlderThan(ACTIVITY_LIFETIME_MS) }, 'at'),
      createExpiryTarget(db, db.rateBuckets, { expiresAt: matchOlderThan(0) }, 'expiry'),
      createExpiryTarget(db, db.tasks, { state: 'held', heldUntil: matchOlderThan(0) }, 'held'),
      createTarget(db.orphanCandidates, orphanFilter, () => pruneOrphanedEdges(db, orphanFilter)),
      createTarget(db.outcomes, IS_COMMITTED, () => pruneSettledOutcomes(db)),
    ];
    const rowsByTarget = await runProbes(db, targets);
    const hasMoreByTarget: boolean[] = [];
    for (const [index, target] of targets.entries()) {
      const rows = rowsByTarget.get(index);
      hasMoreByTarget.push(rows !== undefined && (await target.pruneBatch(getIds(rows))));
    }
    if (!hasMoreByTarget.slice(0, statuses.length).includes(true)) {
      this.exhaustedStatuses.clear();
      this.skipCounts.clear();
    }
    return hasMoreByTarget.includes(true);
  }

  /** The probe returns the types that have an expired task, with one index seek for each type. */
  private createTaskTarget(state: FinishedStatus, finishedAt: Document): PruneTarget {
    const probe = [
      { $match: { state } },
      { $sort: { state: 1, type: 1, finishedAt: 1 } },
      { $group: { _id: '$type', finishedAt: { $first: '$finishedAt' } } },
      { $match: { finishedAt } },
    ];
    return { collection: this.db.tasks, probe, pruneBatch: (types) => this.pruneTasks(state, types, finishedAt) };
  }

  private async pruneTasks(state: FinishedStatus, types: string[], finishedAt: Document): Promise<boolean> {
    const { db } = this;
    const skip = this.skipCounts.get(state) ?? 0;
    const filter = { state, type: { $in: types }, finishedAt };
    const expiredIds = await readIdBatch(db, db.tasks, filter, { hint: 'finished', skip });
    const dependents = await findUnfinishedDependents(db, expiredIds, { includeUncommitted: true });
    const deletableIds = expiredIds.filter((id) => !dependents.has(id));
    const deletedIds = await deleteFinishedTasks(db, deletableIds, { state, finishedAt });
    const hasMore = expiredIds.length === BATCH_SIZE;
    this.skipCounts.set(state, hasMore ? skip + expiredIds.length - deletedIds.length : 0);
    if (!hasMore && skip > 0) this.exhaustedStatuses.add(state);
    return hasMore;
  }
}

/** Runs all probes in one statement, because an idle queue usually has nothing to delete. */
async function runProbes(db: StoreContext, targets: PruneTarget[]): Promise<Map<unknown, Array<{ _id: string }>>> {
  const unions = targets.map(({ collection, probe }, index) => ({
    $unionWith: { coll: collection.collectionName, pipeline: [...probe, { $project: { index: { $literal: index } } }] },
  }));
  const options = { ...db.longTimeout, batchSize: READ_BATCH_SIZE };
  const cursor = db.singleton.aggregate<{ _id: string; index?: number }>(
    [{ $project: { _id: 1 } }, ...unions],
    options,
  );
  return Map.groupBy(await cursor.toArray(), ({ index }) => index);
}

function createTarget(
  collection: PruneTarget['collection'],
  $match: Document,
  pruneBatch: () => Promise<boolean>,
): PruneTarget {
  return { collection, probe: [{ $match }, { $limit: 1 }], pruneBatch };
}

/** Returns a target that deletes every document that matches `filter`. */
function createExpiryTarget(
  db: StoreContext,
  collection: Collection<any>,
  filter: Document,
  hint: string,
): PruneTarget {
  return createTarget(collection, filter, async () => {
    const ids = await readIdBatch(db, collection, filter, { hint });
    if (ids.length > 0)
      await collection.deleteMany({ _id: { $in: ids }, ...filter }, { ...db.longTimeout, hint: '_id_' });
    return ids.length === BATCH_SIZE;
  });
}

async function readIdBatch(db: StoreContext, from: Collection<any>, filter: Document, options = {}): Promise<string[]> {
  const findOptions = { ...db.longTimeout, projection: { _id: 1 }, ...limitTo(BATCH_SIZE), ...options };
  return getIds(await from.find(filter, findOptions).toArray());
}

/** Deletes the edges of children whose enqueue was rolled back. */
async function pruneOrphanedEdges(db: StoreContext, filter: Document): Promise<boolean> {
  const ids = await readIdBatch(db, db.orphanCandidates, filter);
  if (ids.length === 0) return false;
  await deleteEdges(db, [...new Set(ids).difference(await filterIds(db, ids, db.longTimeout))]);
  await db.orphanCandidates.deleteMany({ _id: { $in: ids }, ...filter }, db.longTimeout);
  return ids.length === BATCH_SIZE;
}

/** Deletes the outcomes that remain if a worker dies between completing a task and deleting its outcome. */
async function pruneSettledOutcomes(db: StoreContext): Promise<boolean> {
  const claims = (await readIdBatch(db, db.outcomes, IS_COMMITTED, { hint: 'fenced' })).map(parseOutcomeId);
  // Without a majority read, a failover could restore a claim whose outcome has been deleted.
  const options = { ...db.longTimeout, readConcern: { level: 'majority' } };
  const ids = claims.map(({ id }) => id);
  const unfinishedIds = await filterUnfinishedIds(db, ids, options);
  const settledClaims = claims.filter(({ id }) => !unfinishedIds.has(id));
  await deleteCommittedOutcomes(db, settledClaims);
  return claims.length === BATCH_SIZE && settledClaims.length > 0;
}
