import { type BackoffFunction, createExponentialBackoff } from './backoff.js';
import { parseTaskMetadata } from './task-metadata.js';
import { describeError, type ErrorText } from './error-text.js';
import { NonRetryableError, RetryAfterError, Snooze } from './handler-errors.js';
import type { ClaimedTask, Counters, HandlerSummary, Settlement, SettleStatus } from './store/worker.store.js';

/** A settlement that has not been stored yet. The functions that create one are the whole retry policy. */
export interface PendingSettlement extends Settlement {
  task: ClaimedTask;
  onSettled?: (status: SettleStatus) => void;
}

export type CrashPolicy = Pick<HandlerSummary, 'onCrash' | 'onError'>;

export interface RetryPolicy extends CrashPolicy {
  retries: number;
  backoff: BackoffFunction;
}

/** After this many crashes a task runs isolated in its process, until its handler returns or throws. */
const CRASHES_BEFORE_ISOLATION = 2;
const MAX_ISOLATED_CRASHES = 3;

const interruptionBackoff: BackoffFunction = createExponentialBackoff(10, 10_000);

export function isPoisonCandidate({ details }: ClaimedTask): boolean {
  return (details.crashes ?? 0) >= CRASHES_BEFORE_ISOLATION;
}

export function getAttemptNumber(task: ClaimedTask): number {
  return (task.details.retryCount ?? 0) + 1;
}

export function getMaxAttempts(task: ClaimedTask, policy: Pick<RetryPolicy, 'retries'>): number {
  return (task.details.retries ?? policy.retries) + 1;
}

export function createCompletedSettlement(
  task: ClaimedTask,
  worker: string,
  result: string | undefined,
  committed: boolean,
): PendingSettlement {
  return { task, id: task.id, claim: task.claim, worker, status: 'COMPLETED', result, committed };
}

/** Releases the claim of a task that has not started. */
export function createReleaseSettlement(task: ClaimedTask, worker: string): PendingSettlement {
  return { task, id: task.id, claim: task.claim, worker, status: 'PENDING' };
}

/** Settles an attempt whose handler threw or timed out, or whose commit failed. */
export function createFailedSettlement(
  task: ClaimedTask,
  worker: string,
  policy: RetryPolicy,
  thrown: unknown,
): PendingSettlement {
  // The attempt was not lost, so the counts of consecutive interruptions and crashes are reset.
  const counters: Counters = { ...getCounters(task), interruptions: 0, crashes: 0 };
  const settlement: PendingSettlement = { ...createReleaseSettlement(task, worker), counters };
  if (thrown instanceof Snooze) return { ...settlement, delayMs: thrown.delayMs, attempt: { outcome: 'snoozed' } };

  const text = describeError(thrown);
  const failure: PendingSettlement = {
    ...settlement,
    errorMessage: text.error,
    attempt: { outcome: 'failed', ...text },
  };
  const attempt = getAttemptNumber(task);
  if (thrown instanceof NonRetryableError || attempt >= getMaxAttempts(task, policy))
    return markPermanentlyFailed(failure, policy);
  const delayMs = thrown instanceof RetryAfterError ? thrown.delayMs : policy.backoff(attempt);
  return { ...failure, delayMs, counters: { ...counters, retryCount: attempt } };
}

/** Settles an attempt that a shutdown, a dropped connection or a conflict interrupted. It uses no retry. */
export function createInterruptedSettlement(
  task: ClaimedTask,
  worker: string,
  policy: CrashPolicy,
  cause: ErrorText,
): PendingSettlement {
  const settlement: PendingSettlement = {
    ...createReleaseSettlement(task, worker),
    attempt: { outcome: 'interrupted', ...cause },
  };
  if (policy.onCrash === 'error') return failWithoutRetry(settlement, policy, cause.error);
  const counters = getCounters(task);
  const previousCount = counters.interruptions++;
  return { ...settlement, counters, delayMs: previousCount === 0 ? undefined : interruptionBackoff(previousCount) };
}

/**
 * Settles an attempt whose worker's lease expired. Any task of that worker may have caused the crash, so only crashes
 * in isolation lead to ERROR.
 */
export function createCrashedSettlement(task: ClaimedTask, worker: string, policy: CrashPolicy): PendingSettlement {
  const error = `Worker ${worker} stopped responding`;
  const settlement: PendingSettlement = {
    ...createReleaseSettlement(task, worker),
    fence: true,
    attempt: { outcome: 'crashed', error },
  };
  if (policy.onCrash === 'error') return failWithoutRetry(settlement, policy, error);

  const counters = getCounters(task);
  if (task.details.isolated || counters.crashes < CRASHES_BEFORE_ISOLATION) counters.crashes++;
  if (counters.crashes < CRASHES_BEFORE_ISOLATION + MAX_ISOLATED_CRASHES) return { ...settlement, counters };
  const errorMessage = `The task's worker died or froze ${counters.crashes} times, the last ${MAX_ISOLATED_CRASHES} while it ran no other task`;
  return markPermanentlyFailed({ ...settlement, errorMessage }, policy);
}

function failWithoutRetry(settlement: PendingSettlement, policy: CrashPolicy, cause: string): PendingSettlement {
  return markPermanentlyFailed(
    { ...settlement, errorMessage: `The attempt was lost, and onCrash is 'error': ${cause}` },
    policy,
  );
}

function markPermanentlyFailed(settlement: PendingSettlement, { onError }: CrashPolicy): PendingSettlement {
  const { ref } = settlement.task.details;
  // The error handler's task inherits the context, but not the schedule's occurrence.
  const { app, trace } = parseTaskMetadata(settlement.task.details.context);
  const context = app === undefined && !trace ? undefined : JSON.stringify({ app, trace });
  const errorHandlerTask =
    onError === undefined
      ? undefined
      : { type: onError, payload: JSON.stringify({ taskId: settlement.id }), context, ref };
  return { ...settlement, status: 'ERROR', errorHandlerTask };
}

function getCounters({ details: { retryCount = 0, interruptions = 0, crashes = 0 } }: ClaimedTask): Counters {
  return { retryCount, interruptions, crashes };
}
