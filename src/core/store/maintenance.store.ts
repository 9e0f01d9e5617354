import type { FinishedStatus } from '../task.js';
import type { ClaimedTask, WorkerRegistration } from './worker.store.js';

export interface PromoteRequest {
  /** The names of the schedules that this worker's handlers declare. Other declared schedules do not count as due. */
  declaredNames: string[];
  /** The types for which to report `hasLimitedTasks`. */
  limitedTypes?: string[];
}

/** Says which maintenance jobs have work, so that an idle tick runs none of them. */
export interface MaintenanceStatus {
  /** More tasks are due than this call promoted. */
  hasMore: boolean;
  /** The time until the next task or schedule becomes due. */
  nextDueInMs: number | undefined;
  /** One of `limitedTypes` may have a ready task. */
  hasLimitedTasks: boolean;
  hasDueSchedules: boolean;
  hasBlockedTasks: boolean;
  hasExpiredWorkers: boolean;
}

export interface DependencyResolution {
  cancelledIds: string[];
  hasReleasedTasks: boolean;
  /** Parents that may have finished unnoticed during the call. The caller passes them to the next call. */
  recheckIds?: string[];
  /** The caller must call again with the same parents. */
  hasMore: boolean;
}

export interface WorkerRecord extends WorkerRegistration {
  startedAt: Date;
  /** The time since the last heartbeat. */
  silentMs: number;
  running: number;
}

/** Totals over some attempts of one type. */
export interface Activity {
  type: string;
  completed: number;
  failed: number;
  runMs: number;
  maxRunMs: number;
  /** The sum of the times from `runAt` to the claim. */
  waitMs: number;
}

export const ACTIVITY_STEP_MS = 10_000;
export const ACTIVITY_LIFETIME_MS = 86_400_000;

/** Background operations. Each does a bounded amount of work, and is safe on all instances at once. */
export interface MaintenanceStore {
  /** Makes one batch of scheduled tasks ready, of those that are due by the `QueueClock`. */
  promoteDueTasks(request: PromoteRequest): Promise<MaintenanceStatus>;

  /**
   * Applies `decideDependency` to new blocked tasks and to those that wait for one of `parentIds`, and releases or
   * cancels them. With `sweep`, it also checks the next page of all blocked tasks, in case a parent's end was missed.
   */
  resolveDependents(parentIds: string[], sweep: boolean): Promise<DependencyResolution>;

  listWorkers(): Promise<WorkerRecord[]>;

  /**
   * If the worker's lease has expired, revokes it, terminates the worker's open transactions, and returns one batch of
   * its tasks without payloads. Deletes the worker's record if it has no task.
   */
  expireWorker(worker: string): Promise<ClaimedTask[]>;

  /** Deletes the worker's record if it has no task. Otherwise the record stays, so that its tasks are rescued. */
  deregisterWorker(worker: string): Promise<void>;

  /**
   * Deletes finished tasks that are older than their status's retention and have no unfinished dependent, and expired
   * fences, retained keys, rate-limit starts and activity. Returns true if more may remain.
   */
  prune(retentionMs: Partial<Record<FinishedStatus, number>>): Promise<boolean>;

  /** Adds to the totals of the current interval of `ACTIVITY_STEP_MS`. */
  recordActivity(activity: Activity[]): Promise<void>;
}
