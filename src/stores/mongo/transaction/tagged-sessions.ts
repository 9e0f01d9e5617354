import { createHash, randomBytes } from 'node:crypto';
import type { Binary, ClientSession } from 'mongodb';
import { noop } from '../../../core/noop.js';
import type { Claim, WorkerClaim } from '../../../core/store/claim.js';
import { type Database, type OperationOptions, TRANSACTION_OPTIONS } from '../database.js';
import { getOutcomeId } from '../documents.js';
import { ERROR_CODES, hasCode, withTimeout } from '../errors.js';

// Processes of other releases compute the same tags, so these constants and both hash functions must not change.
const OWNER_TAG_BYTES = 8;
const CLAIM_TAG_RANGE = 2 ** 24;
/** The owner of the store's own transactions. It cannot equal a worker id, because those contain no space. */
const STORE_OWNER = 'the store';

/** Keeps the transaction number a safe integer. */
const MAX_USE_COUNT = 2 ** 28;

/** Logical sessions are reused, because each one occupies server memory for half an hour. */
interface LogicalSession {
  id: { id: Binary };
  useCount: number;
}

interface OpenTransaction {
  lsid: { id: Binary };
  txnNumber: number;
  idleMicros: number;
}

export interface TaggedSession {
  /** Has a transaction that starts on the server with its first statement. */
  session: ClientSession;
  /** The logical session is reused only if `isEndConfirmed`: the server has no open transaction or command for it. */
  release: (isEndConfirmed: boolean) => void;
}

/**
 * Lets any instance terminate the transaction of a dead or frozen one, which would otherwise hold its locks for a
 * minute. For an idle transaction, the server reports only the session id and the transaction number. So the id starts
 * with a hash of the worker, and the number ends with a hash of the claim. Neither tag costs a round trip.
 */
export class TaggedSessions {
  private readonly poolsByOwner = new Map<string, { tag: string; idleSessions: LogicalSession[] }>();

  constructor(private readonly db: Database) {}

  startSession(owner: string, claim?: Claim): TaggedSession {
    const session = this.db.client.startSession({ causalConsistency: false });
    const pool = this.poolsByOwner.getOrInsertComputed(owner, () => ({ tag: this.hashOwner(owner), idleSessions: [] }));
    const logicalSession = pool.idleSessions.pop() ?? createLogicalSession(session, pool.tag);
    const txnNumber = ++logicalSession.useCount * CLAIM_TAG_RANGE + (claim ? hashClaim(claim) : 0);
    // This replaces the driver's pooled server session until `release`, and must never enter the driver's pool.
    const serverSession = {
      id: logicalSession.id,
      get txnNumber() {
        return txnNumber;
      },
      set txnNumber(_) {},
      hasTimedOut: () => true,
    };
    Object.defineProperty(session, 'serverSession', { value: serverSession, configurable: true });
    session.startTransaction(TRANSACTION_OPTIONS);

    const release = (isEndConfirmed: boolean): void => {
      if (isEndConfirmed && logicalSession.useCount < MAX_USE_COUNT) pool.idleSessions.push(logicalSession);
      endSession(session).catch(noop);
    };
    return { session, release };
  }

  /** Runs `work` in a short transaction, with no retry. On a standalone server, it runs without a transaction. */
  async runAtomically<T>(work: (options: OperationOptions) => Promise<T>): Promise<T> {
    const { db } = this;
    if (!db.supportsTransactions) return work(db.shortTimeout);
    const { session, release } = this.startSession(STORE_OWNER);
    try {
      const result = await work({ ...db.shortTimeout, session });
      await session.commitTransaction();
      release(true);
      return result;
    } catch (error) {
      release(hasCode(error, ERROR_CODES.writeConflict));
      throw error;
    }
  }

  /** The transaction of a batch has the tag of the batch's first claim. */
  async terminateByClaims(claims: readonly WorkerClaim[]): Promise<void> {
    if (claims.length === 0) return;
    const ownerTags = new Map<string, string>();
    const hashWorker = (worker: string): string => ownerTags.getOrInsertComputed(worker, () => this.hashOwner(worker));
    const tags = new Set(claims.map((claim) => `${hashWorker(claim.worker)} ${hashClaim(claim)}`));
    await this.terminateMatching((open) => tags.has(`${getOwnerTag(open)} ${open.txnNumber % CLAIM_TAG_RANGE}`));
  }

  terminateByWorker(worker: string): Promise<void> {
    const tag = this.hashOwner(worker);
    return this.terminateMatching((open) => getOwnerTag(open) === tag);
  }

  /** Terminates the transactions of `runAtomically` that any instance has left idle for longer than `timeoutMs`. */
  terminateAbandoned(): Promise<void> {
    const tag = this.hashOwner(STORE_OWNER);
    return this.terminateMatching((open) => getOwnerTag(open) === tag && open.idleMicros > this.db.timeoutMs * 1000);
  }

  /** Also interrupts the running statement of each session. */
  async killSessions(ids: Array<{ id: Binary }>): Promise<void> {
    await this.db.runCommand({ killSessions: ids });
  }

  /** Lists only the transactions of this database user, who needs no privilege to list or to kill them. */
  listOpenTransactions(): Promise<OpenTransaction[]> {
    const fields = { txnNumber: '$transaction.parameters.txnNumber', idleMicros: '$transaction.timeInactiveMicros' };
    const pipeline = [
      { $currentOp: { idleSessions: true, localOps: true } },
      { $match: { 'transaction.parameters.txnNumber': { $gte: CLAIM_TAG_RANGE } } },
      { $project: { lsid: 1, ...fields } },
    ];
    return this.db.admin.aggregate<OpenTransaction>(pipeline, this.db.shortTimeout).toArray();
  }

  /** Never rejects. The fence is what prevents a commit, and termination only releases the locks sooner. */
  private async terminateMatching(predicate: (open: OpenTransaction) => boolean): Promise<void> {
    if (!this.db.supportsTransactions) return;
    const listAndKill = async (): Promise<void> => {
      const ids = (await this.listOpenTransactions()).filter(predicate).map(({ lsid }) => ({ id: lsid.id }));
      if (ids.length > 0) await this.killSessions(ids);
    };
    await withTimeout(this.db.timeoutMs / 4, listAndKill()).catch(noop);
  }

  private hashOwner(owner: string): string {
    const digest = createHash('sha256').update(`${this.db.installation.id} ${owner}`).digest();
    return digest.toString('hex', 0, OWNER_TAG_BYTES);
  }
}

/** FNV-1a, reduced to `CLAIM_TAG_RANGE`. */
function hashClaim(claim: Claim): number {
  const text = getOutcomeId(claim);
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return (hash >>> 0) % CLAIM_TAG_RANGE;
}

function getOwnerTag({ lsid }: OpenTransaction): string {
  return Buffer.from(lsid.id.buffer).toString('hex', 0, OWNER_TAG_BYTES);
}

/** Takes the `Binary` class from the id of `session`, because the store cannot import it. */
function createLogicalSession(session: ClientSession, ownerTag: string): LogicalSession {
  const driverId = session.id!.id;
  const bytes = Buffer.concat([Buffer.from(ownerTag, 'hex'), randomBytes(16 - OWNER_TAG_BYTES)]);
  return { id: { id: new (driverId.constructor as typeof Binary)(bytes, driverId.sub_type) }, useCount: 0 };
}

async function endSession(session: ClientSession): Promise<void> {
  if (session.inTransaction()) await session.abortTransaction().catch(noop);
  Reflect.deleteProperty(session, 'serverSession');
  await session.endSession();
}
