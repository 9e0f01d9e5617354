import type { AnyBulkWriteOperation, Collection, Document } from 'mongodb';
import { splitInHalves } from '../../core/lists.js';
import { noop } from '../../core/noop.js';
import type { Database, OperationOptions } from './database.js';
import { ERROR_CODES, hasCode } from './errors.js';

const MIN_LOCK_TIMEOUT_MS = 60;
const LOCK_TIMEOUT_DECAY = 0.98;
const TIMEOUT_PER_DOCUMENT_MS = 0.2;
const RANDOM_SAMPLE_SIZE = 4;
/** A range of more ids than this is assumed to be locked entirely if all of its samples are locked. */
const MAX_EXHAUSTIVE_SEARCH_SIZE = 32;

/** Always fails. It ends each probe so that the server rolls back at once, even if the probing process freezes. */
const FAILING_WRITE: Document = { updateOne: { filter: { $expr: { $toInt: 'probe' } }, update: { $set: {} } } };

interface WriteReport<T> {
  /** Set only if the write ran exactly once, on all ids. Otherwise the caller must read back what changed. */
  result?: T;
  lockedIds: string[];
}

/**
 * Emulates SKIP LOCKED. In MongoDB, a write waits up to a minute for a document that an open transaction has changed,
 * so each write gets a short timeout. If that expires, probes find the locked documents: a probe is a transaction, in
 * which a conflict is an immediate error. Later writes skip those documents until they are unlocked.
 */
export class SkipLockedWriter<D extends Document> {
  private readonly lockedIds = new Set<string>();
  private lockTimeoutMs = MIN_LOCK_TIMEOUT_MS;

  constructor(
    private readonly db: Database,
    private readonly collection: Collection<D>,
    /** Returns writes that conflict with any lock on `ids`. They are never committed. */
    private readonly createProbeWrites: (ids: string[]) => Array<AnyBulkWriteOperation<D>>,
  ) {}

  /** `write` may time out halfway and run again, so its filter must exclude the documents that it has changed. */
  async write<T>(
    ids: string[],
    write: (ids: string[], options: OperationOptions) => Promise<T>,
  ): Promise<WriteReport<T>> {
    const { db } = this;
    if (!db.supportsTransactions) return { result: await write(ids, db.shortTimeout), lockedIds: [] };
    if (this.lockedIds.size > 0 && ids.some((id) => this.lockedIds.has(id))) await this.refreshLockedIds();
    for (let round = 0; ; round++) {
      const lockedIds = this.lockedIds.size > 0 ? ids.filter((id) => this.lockedIds.has(id)) : [];
      const unlockedIds = lockedIds.length > 0 ? ids.filter((id) => !this.lockedIds.has(id)) : ids;
      if (unlockedIds.length === 0) {
        if (round > 0) await db.waitForMajority();
        return { lockedIds };
      }
      const maxTimeMS = Math.ceil(this.lockTimeoutMs + unlockedIds.length * TIMEOUT_PER_DOCUMENT_MS);
      try {
        const result = await write(unlockedIds, { ...db.shortTimeout, maxTimeMS });
        this.lockTimeoutMs = Math.max(MIN_LOCK_TIMEOUT_MS, this.lockTimeoutMs * LOCK_TIMEOUT_DECAY);
        return round === 0 && lockedIds.length === 0 ? { result, lockedIds } : { lockedIds };
      } catch (error) {
        if (!hasCode(error, ERROR_CODES.maxTimeExpired) || this.lockTimeoutMs >= db.timeoutMs) throw error;
        const foundIds = await this.findLockedIds(unlockedIds);
        for (const id of foundIds) this.lockedIds.add(id);
        // Without a lock, the timeout was caused by a slow server or slow replication.
        if (foundIds.length === 0) this.lockTimeoutMs = Math.min(this.lockTimeoutMs * 2, db.timeoutMs);
      }
    }
  }

  /** Probes the documents that earlier writes found locked, and returns the ids of those that still are. */
  async refreshLockedIds(): Promise<string[]> {
    if (this.lockedIds.size === 0) return [];
    const previousIds = [...this.lockedIds];
    const currentIds = await this.findLockedIds(previousIds);
    for (const id of previousIds) this.lockedIds.delete(id);
    for (const id of currentIds) this.lockedIds.add(id);
    return currentIds;
  }

  private async findLockedIds(ids: string[]): Promise<string[]> {
    if (!(await this.isAnyLocked(ids))) return [];
    if (ids.length === 1 || (ids.length > MAX_EXHAUSTIVE_SEARCH_SIZE && (await this.areSamplesLocked(ids)))) return ids;
    const [firstHalf, secondHalf] = splitInHalves(ids);
    return [...(await this.findLockedIds(firstHalf)), ...(await this.findLockedIds(secondHalf))];
  }

  /** The samples differ between calls, so that an unlocked document within a locked range is found eventually. */
  private async areSamplesLocked(ids: string[]): Promise<boolean> {
    const randomIndexes = Array.from({ length: RANDOM_SAMPLE_SIZE }, () => Math.floor(Math.random() * ids.length));
    for (const index of [0, ids.length - 1, ...randomIndexes]) {
      if (!(await this.isAnyLocked([ids[index]!]))) return false;
    }
    return true;
  }

  private async isAnyLocked(ids: string[]): Promise<boolean> {
    const session = this.db.client.startSession();
    session.startTransaction({ readConcern: { level: 'local' }, writeConcern: { w: 1 }, readPreference: 'primary' });
    try {
      const writes = [...this.createProbeWrites(ids), FAILING_WRITE as AnyBulkWriteOperation<D>];
      await this.collection.bulkWrite(writes, { ...this.db.shortTimeout, session });
      return false;
    } catch (error) {
      if (hasCode(error, ERROR_CODES.writeConflict)) return true;
      // `conversionFailure` comes from FAILING_WRITE. `lockTimeout` means that a busy server could not start the
      // transaction within 5 ms, which says nothing about the documents. The next write detects a real lock.
      if (hasCode(error, ERROR_CODES.conversionFailure, ERROR_CODES.lockTimeout)) return false;
      throw error;
    } finally {
      void session.endSession().catch(noop);
    }
  }
}
