import type { AnyBulkWriteOperation, ClientSession } from 'mongodb';
import type { Claim } from '../../core/store/claim.js';
import type { Database, OperationOptions } from './database.js';
import { getOutcomeId, type OutcomeDocument } from './documents.js';
import { hasOnlyDuplicateKeys } from './errors.js';
import { SkipLockedWriter } from './skip-locked.js';

export const IS_COMMITTED = { fencedAt: { $exists: false } };

/**
 * Inserts a fence for each claim that has no outcome, and returns the stored outcomes by id. A claim is missing from
 * the result if its outcome was locked, or was committed and has since been settled.
 *
 * A committed outcome is deleted only after its task is COMPLETED. A fence that replaces it is therefore harmless:
 * every write that follows a fence is conditional on the claim, which has ended.
 */
export async function fenceClaims(
  db: Database,
  claims: Claim[],
  session?: ClientSession,
): Promise<Map<string, OutcomeDocument>> {
  if (claims.length === 0) return new Map();
  const fencedAt = new Date(await db.clock.estimate());
  const toUpserts = (ids: string[]): Array<AnyBulkWriteOperation<OutcomeDocument>> =>
    ids.map((_id) => ({ updateOne: { filter: { _id }, update: { $setOnInsert: { fencedAt } }, upsert: true } }));

  let ids = claims.map(getOutcomeId);
  if (session) {
    // A duplicate key would abort the caller's transaction, so these are upserts.
    await db.outcomes.bulkWrite(toUpserts(ids), { session });
  } else {
    const { lockedIds } = await new SkipLockedWriter(db, db.outcomes, toUpserts).write(ids, (unlockedIds, options) =>
      insertFences(db, unlockedIds, fencedAt, options),
    );
    // No write has waited for a majority to have the locked outcomes, so a failover could undo what a read shows.
    ids = [...new Set(ids).difference(new Set(lockedIds))];
  }
  const outcomes = await db.outcomes.find({ _id: { $in: ids } }, session ? { session } : db.shortTimeout).toArray();
  return new Map(outcomes.map((outcome) => [outcome._id, outcome]));
}

/** Uses inserts, because an upsert that conflicts with an uncommitted insert ignores `maxTimeMS` (MongoDB 8.3). */
async function insertFences(db: Database, ids: string[], fencedAt: Date, options: OperationOptions): Promise<void> {
  const fences = ids.map((_id) => ({ _id, fencedAt }));
  try {
    await db.outcomes.insertMany(fences, { ...options, ordered: false });
  } catch (error) {
    if (!hasOnlyDuplicateKeys(error)) throw error;
    // The caller acts on the existing outcomes, so a failover must not be able to undo them.
    await db.waitForMajority();
  }
}

export async function deleteCommittedOutcomes(db: Database, claims: Claim[]): Promise<void> {
  if (claims.length === 0) return;
  const filter = { _id: { $in: claims.map(getOutcomeId) }, ...IS_COMMITTED };
  await db.outcomes.deleteMany(filter, { ...db.shortTimeout, hint: '_id_', writeConcern: { w: 1 } });
}
