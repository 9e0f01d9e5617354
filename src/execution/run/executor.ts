import { DEFAULT_BACKOFF } from '../../core/backoff.js';
import { describeError, normalizeThrown } from '../../core/error-text.js';
import { RetryAfterError, Snooze } from '../../core/handler-errors.js';
import {
  createCompletedSettlement,
  createFailedSettlement,
  createInterruptedSettlement,
  type PendingSettlement,
} from '../../core/retry-policy.js';
import { COMMIT_WINDOW_MS } from '../../core/store/task-transaction.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import { failSpan } from '../../observability/tracing.js';
import type { ActivityCounter } from '../activity-counter.js';
import { createTaskEvent } from '../task-event.js';
import type { TaskTypeState } from '../task-type-state.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import type { Attempt } from './attempt.js';
import { invokeHandler, PayloadUnavailableError, serializeResults } from './invoke-handler.js';

/** Each attempt ends with `settle` for each of its tasks or with `bisectBatch`, and then with one `freeSlot`. */
export interface ExecutorOutput {
  settle(settlement: PendingSettlement, typeState: TaskTypeState): void;
  bisectBatch(attempt: Attempt): void;
  freeSlot(attempt: Attempt): void;
}

/** Transaction 2. Calls the handler, commits or rolls back, and creates the settlement. */
export class Executor {
  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly activity: ActivityCounter,
    private readonly output: ExecutorOutput,
  ) {}

  async run(attempt: Attempt): Promise<void> {
    const { events } = this.dependencies;
    let results: ReadonlyArray<string | undefined>;
    try {
      attempt.startSpan();
      if (events.hasListeners('started')) {
        for (const task of attempt.claims) events.emit('started', createTaskEvent(task));
      }
      const returned = await invokeHandler(attempt);
      if (attempt.phase !== 'running') return;
      results = serializeResults(attempt.handler, attempt.claims.length, returned);
      const transaction = attempt.activeTransaction;
      if (transaction) await transaction.commit(results, attempt.confirmedAt + COMMIT_WINDOW_MS);
    } catch (thrown) {
      const error = normalizeThrown(thrown);
      const isInterrupted =
        error instanceof PayloadUnavailableError || attempt.activeTransaction?.isInterruption(error);
      return this.rollBack(attempt, error, isInterrupted ?? false);
    }
    // If the attempt was aborted during its commit, the fence of its settlement finds the committed outcome.
    if (attempt.phase === 'running') this.complete(attempt, results);
  }

  /** Ends the attempt without waiting for its handler. An interrupted attempt uses no retry. */
  abort(attempt: Attempt, reason: Error, isInterrupted: boolean): void {
    if (attempt.phase === 'afterCommit') this.freeSlot(attempt);
    if (attempt.phase !== 'running') return;
    void this.rollBack(attempt, reason, isInterrupted);
    attempt.abortSignal(reason);
  }

  private complete(attempt: Attempt, results: ReadonlyArray<string | undefined>): void {
    attempt.enterPhase('afterCommit');
    const { claims, worker } = attempt;
    const committed = attempt.activeTransaction?.begun ?? false;
    const runMs = this.stopMeasuring(attempt);
    for (let index = 0; index < claims.length; index++) {
      this.settle(attempt, createCompletedSettlement(claims[index]!, worker, results[index], committed), runMs);
    }
    if (attempt.afterCommitCallbacks) void this.runAfterCommit(attempt).then(() => this.freeSlot(attempt));
    else this.freeSlot(attempt);
  }

  private async rollBack(attempt: Attempt, error: unknown, isInterrupted: boolean): Promise<void> {
    if (attempt.phase !== 'running') return;
    attempt.enterPhase('rollingBack');
    const rollbackConfirmed = attempt.activeTransaction ? await attempt.activeTransaction.rollback() : true;
    if (attempt.span && !(error instanceof Snooze)) failSpan(attempt.span, error);
    const runMs = this.stopMeasuring(attempt);

    const { claims, handler, worker } = attempt;
    const appliesToAllTasks = isInterrupted || error instanceof Snooze || error instanceof RetryAfterError;
    const needsBisection = claims.length > 1 && !appliesToAllTasks;
    // The halves keep their claims, so they may run again only if this transaction certainly did not commit.
    if (needsBisection && rollbackConfirmed) {
      this.output.bisectBatch(attempt);
      return this.freeSlot(attempt);
    }
    for (const task of claims) {
      const settlement =
        isInterrupted || needsBisection
          ? createInterruptedSettlement(task, worker, handler, describeError(error))
          : this.createFailure(attempt, task, error);
      // An interrupted transaction is always fenced, because an existing outcome may be what made its commit fail.
      settlement.fence = !rollbackConfirmed || (isInterrupted && attempt.activeTransaction?.begun === true);
      settlement.onSettled = (status) => {
        if (status === 'committed') void this.runAfterCommit(attempt);
      };
      this.settle(attempt, settlement, runMs);
    }
    this.freeSlot(attempt);
  }

  /** Uses the default backoff if the handler's own `backoff` function throws. */
  private createFailure({ handler, worker }: Attempt, task: ClaimedTask, thrown: unknown): PendingSettlement {
    try {
      return createFailedSettlement(task, worker, handler, thrown);
    } catch (error) {
      this.dependencies.events.emit('callbackError', { source: `The backoff of ${handler.name}`, error });
      return createFailedSettlement(task, worker, { ...handler, backoff: DEFAULT_BACKOFF }, thrown);
    }
  }

  /** Ends the attempt's span and progress reports, and returns its duration. */
  private stopMeasuring(attempt: Attempt): number {
    const runMs = performance.now() - attempt.startedAt;
    attempt.typeState.estimator.recordDuration(runMs);
    attempt.progress?.stop();
    attempt.span?.end();
    return runMs;
  }

  private settle(attempt: Attempt, settlement: PendingSettlement, runMs: number): void {
    const { events } = this.dependencies;
    const { task } = settlement;
    const outcome = settlement.attempt?.outcome ?? 'completed';
    const waitMs = Math.max(0, task.claimedAt - task.runAt);
    if (attempt.progress) settlement.progress = attempt.progress.latest;
    this.activity.record(task.type, outcome, runMs, waitMs);
    if (events.hasListeners('ended')) events.emit('ended', { ...createTaskEvent(task), outcome, runMs, waitMs });
    this.output.settle(settlement, attempt.typeState);
  }

  private async runAfterCommit(attempt: Attempt): Promise<void> {
    for (const callback of attempt.takeAfterCommitCallbacks()) {
      try {
        await callback();
      } catch (error) {
        const source = `An afterCommit callback of task ${attempt.claims[0]!.id}`;
        this.dependencies.events.emit('callbackError', { source, error });
      }
    }
  }

  private freeSlot(attempt: Attempt): void {
    if (attempt.phase === 'done') return;
    attempt.enterPhase('done');
    this.output.freeSlot(attempt);
  }
}
