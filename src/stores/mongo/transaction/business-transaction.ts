import type { ClientSession } from 'mongodb';
import { describeError } from '../../../core/error-text.js';
import { createAttemptEndedError, TaskQueueError } from '../../../core/errors.js';
import { noop } from '../../../core/noop.js';
import { Semaphore } from '../../../core/semaphore.js';
import type { TaskTransaction, TransactionSpec } from '../../../core/store/task-transaction.js';
import type { StoreContext } from '../context.js';
import { getOutcomeId } from '../documents.js';
import { ERROR_CODES, hasCode, isServerSelectionError, isTransient, withTimeout } from '../errors.js';
import { installCommitHook } from './after-commit.js';
import { createHandlerSession } from './handler-session.js';
import { getWriteError, interceptCommands, type Send } from './intercept.js';
import { detectLifetimeError } from './lifetime.js';
import type { TaggedSession } from './tagged-sessions.js';

/** An attempt's transaction, which starts on the server with the handler's first statement. */
export class BusinessTransaction implements TaskTransaction {
  begun = false;
  /** In `closing`, the handler has returned, and the statements that it has already started may finish. */
  private phase: 'open' | 'closing' | 'committing' | 'committed' | 'aborting' = 'open';
  private taggedSession: TaggedSession | undefined;
  private handlerSession: ClientSession | undefined;
  private permitState: 'none' | 'requested' | 'granted' = 'none';
  /** The driver cannot run a transaction's statements in parallel. The lock is also held while a permit is requested. */
  private readonly statementLock = new Semaphore(1);
  private hasStatementInFlight = false;
  private firstSentAt: number | undefined;
  /** The error that is believed to have aborted the transaction on the server. */
  private abortCause: unknown;
  private rollbackOnly: { reason: unknown } | undefined;
  /** The commit failed for a reason that is not the handler's fault, such as a fence. */
  private isCommitInterrupted = false;
  private isCommitSent = false;
  private isAbortSent = false;
  private isAbortConfirmed = false;
  private rollbackResult: Promise<boolean> | undefined;

  constructor(
    private readonly db: StoreContext,
    /** Limits the open business transactions to `maxConnections`. */
    private readonly permits: Semaphore,
    private readonly spec: TransactionSpec,
  ) {}

  get handle(): ClientSession {
    return (this.handlerSession ??= this.createSession());
  }

  async commit(results: ReadonlyArray<string | undefined>, notAfter: number): Promise<void> {
    if (this.phase !== 'open') throw createAttemptEndedError();
    this.phase = 'closing';
    try {
      if (this.begun) await this.waitForStatements();
      if (this.phase !== 'closing') throw createAttemptEndedError();
      this.phase = 'committing';
      if (this.begun) await this.insertOutcomesAndCommit(results, notAfter);
    } catch (error) {
      void this.rollback();
      throw error;
    }
    this.phase = 'committed';
    if (!this.rollbackResult) this.releaseResources(true);
  }

  rollback(): Promise<boolean> {
    if (this.phase === 'committed') return Promise.resolve(!this.begun);
    return (this.rollbackResult ??= this.abortTransaction());
  }

  isInterruption(error: unknown): boolean {
    if (error instanceof TaskQueueError && error.code === 'TRANSACTION_ABORTED') return false;
    if (this.isCommitInterrupted || isTransient(this.abortCause)) return true;
    return this.handlerSession !== undefined && isServerSelectionError(error);
  }

  runOutside<T>(work: (handle: unknown) => Promise<T>): Promise<T> {
    return this.db.client.withSession(work);
  }

  private createSession(): ClientSession {
    if (this.spec.isolation === 'SERIALIZABLE') {
      throw new TaskQueueError(
        'INVALID_CONFIGURATION',
        'MongoDB transactions have snapshot isolation, and cannot be SERIALIZABLE. Remove the isolation option.',
      );
    }
    const { client, sessions } = this.db;
    const { session } = (this.taggedSession = sessions.startSession(this.spec.worker, this.spec.claims[0]));
    const handlerSession = createHandlerSession(session, {
      beforeSend: () => {
        if (this.phase !== 'open' && this.phase !== 'closing') throw createAttemptEndedError();
        this.begun = true;
      },
      markRollbackOnly: (reason) => void (this.rollbackOnly ??= { reason }),
    });
    installCommitHook(session, handlerSession);
    interceptCommands(client, handlerSession, (send, { body }) =>
      body && 'commitTransaction' in body ? handlerSession.commitTransaction() : this.runHandlerStatement(send),
    );
    interceptCommands(client, session, (send, { options }) => {
      options.socketTimeoutMS = this.db.timeoutMs;
      // The driver decides from its own errors whether to retry a commit, so they must not be translated.
      if (this.isCommitSent) return send();
      return this.isAbortSent ? this.sendAbort(send) : this.runExclusive(send);
    });
    if (this.phase !== 'open') this.releaseResources(true);
    return handlerSession;
  }

  private runHandlerStatement(send: Send): Promise<unknown> {
    if (this.phase !== 'open') return Promise.reject(createAttemptEndedError());
    this.begun = true;
    if (this.permitState === 'none') {
      this.permitState = 'requested';
      // This is the first statement, so the lock is free.
      void this.statementLock.acquire();
      this.permits.request(this.onPermitGranted);
    }
    return this.runExclusive(send);
  }

  private readonly onPermitGranted = (): void => {
    this.permitState = 'granted';
    this.statementLock.release();
  };

  private runExclusive(send: Send): Promise<unknown> {
    return this.statementLock.runWithPermit(() =>
      this.phase === 'aborting' ? Promise.reject(createAttemptEndedError()) : this.sendStatement(send),
    );
  }

  private waitForStatements(): Promise<void> {
    return this.statementLock.runWithPermit(() => Promise.resolve());
  }

  private async sendStatement(send: Send): Promise<unknown> {
    this.firstSentAt ??= performance.now();
    this.hasStatementInFlight = true;
    try {
      const reply = await send();
      const writeError = getWriteError(reply);
      if (isTransactionMissing(writeError)) throw writeError;
      this.abortCause = writeError;
      return reply;
    } catch (error) {
      throw await this.translateError(error);
    } finally {
      this.hasStatementInFlight = false;
    }
  }

  /** The server labels a missing transaction as transient whatever aborted it, which could retry a task forever. */
  private async translateError(error: unknown): Promise<unknown> {
    if (this.phase === 'aborting') return createAttemptEndedError();
    if (!isTransactionMissing(error)) return (this.abortCause = error);
    this.abortCause ??= (await detectLifetimeError(this.db, performance.now() - this.firstSentAt!, error)) ?? error;
    if (isTransient(this.abortCause)) return error;
    return this.abortCause instanceof TaskQueueError ? this.abortCause : createAbortedError(this.abortCause);
  }

  private async insertOutcomesAndCommit(results: ReadonlyArray<string | undefined>, notAfter: number): Promise<void> {
    if (this.rollbackOnly && !isTransient(this.abortCause)) throw createAbortedError(this.rollbackOnly.reason);
    const { outcomes, timeoutMs } = this.db;
    const { session } = this.taggedSession!;
    const documents = this.spec.claims.map((claim, index) => ({ _id: getOutcomeId(claim), result: results[index] }));
    try {
      // The insert fails if a claim has been fenced.
      const inserting =
        documents.length === 1
          ? outcomes.insertOne(documents[0]!, { session })
          : outcomes.insertMany(documents, { session });
      await withTimeout<unknown>(timeoutMs, inserting);
      this.isCommitInterrupted = await withTimeout(timeoutMs, this.isServerTimePast(notAfter));
      if (this.isCommitInterrupted) throw new TaskQueueError('ATTEMPT_ENDED', 'The claim is too old to commit.');
      if (this.phase !== 'committing' || this.rollbackOnly) throw createAttemptEndedError();
      this.isCommitSent = true;
      const committing = this.sendStatement(() => session.commitTransaction());
      await withTimeout(timeoutMs, committing);
    } catch (error) {
      this.isCommitInterrupted ||= hasCode(error, ERROR_CODES.duplicateKey) || isTransient(error);
      // A bulk write wraps the error from `translateError`, so the original is thrown instead.
      throw this.abortCause instanceof TaskQueueError ? this.abortCause : error;
    }
  }

  /**
   * Whether the last statement may have run after `time`. An insert cannot read the server's clock, but its reply has
   * the cluster time, which is never behind that of an earlier write, such as the one that pruned a fence.
   * A round trip to the clock is therefore needed only if the cluster time or the estimate has reached `time`.
   */
  private async isServerTimePast(time: number): Promise<boolean> {
    const { clock } = this.db;
    const maxClusterTime = ((this.taggedSession!.session.clusterTime?.clusterTime.t ?? Infinity) + 1) * 1000;
    return Math.max(maxClusterTime, await clock.estimate()) >= time && (await clock.read()) > time;
  }

  private async abortTransaction(): Promise<boolean> {
    this.phase = 'aborting';
    if (this.firstSentAt === undefined) return this.releaseResources(true);
    const { session } = this.taggedSession!;
    const interruptAndAbort = async (): Promise<void> => {
      if (this.hasStatementInFlight) await this.db.sessions.killSessions([session.id!]).catch(noop);
      await this.waitForStatements();
      if (this.isCommitSent) return;
      this.isAbortSent = true;
      await session.abortTransaction();
    };
    await withTimeout(this.db.timeoutMs, interruptAndAbort()).catch(noop);
    return this.releaseResources(this.isAbortConfirmed);
  }

  /** Records whether the abort succeeded, because the driver's `abortTransaction` swallows errors. */
  private async sendAbort(send: Send): Promise<unknown> {
    try {
      const reply = await send();
      this.isAbortConfirmed = true;
      return reply;
    } catch (error) {
      this.isAbortConfirmed = hasCode(error, ERROR_CODES.noSuchTransaction);
      throw error;
    }
  }

  /** Releases the permit and the session, and returns `isEndConfirmed`. */
  private releaseResources(isEndConfirmed: boolean): boolean {
    if (this.permitState === 'granted') this.permits.release();
    if (this.permitState === 'requested') {
      this.permits.withdraw(this.onPermitGranted);
      // This lets the waiting statements reject.
      this.statementLock.release();
    }
    this.permitState = 'none';
    this.taggedSession?.release(isEndConfirmed);
    return isEndConfirmed;
  }
}

function isTransactionMissing(error: unknown): boolean {
  return hasCode(error, ERROR_CODES.noSuchTransaction, ERROR_CODES.lifetimeExceeded);
}

function createAbortedError(cause: unknown): TaskQueueError {
  return new TaskQueueError(
    'TRANSACTION_ABORTED',
    `The task's transaction was aborted by an error that the handler caught: ${describeError(cause).error}. MongoDB has no savepoints, so rethrow the error, or prevent it, for example with an upsert.`,
    { cause },
  );
}
