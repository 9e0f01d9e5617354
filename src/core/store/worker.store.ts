import type { QueueNotification } from '../notifier.js';
import type { AttemptOutcome, TaskRef } from '../task.js';
import type { Claim, WorkerClaim } from './claim.js';
import type { NewTask } from './request.store.js';
import type { TaskTransaction, TransactionSpec } from './task-transaction.js';

export interface Counters {
  retryCount: number;
  /** Consecutive attempts that were lost to a shutdown, a dropped connection or a conflict. */
  interruptions: number;
  crashes: number;
}

/** The fields of a claimed task that are usually absent. */
export interface ClaimDetails extends Partial<Counters> {
  retries?: number;
  ref?: TaskRef;
  group?: string;
  context?: string;
  progress?: string;
  /** The worker marked this claim as the only task that runs in its process. */
  isolated?: boolean;
}

export interface ClaimedTask extends Claim {
  type: string;
  priority: number;
  /** In epoch milliseconds, like `claimedAt`. */
  runAt: number;
  claimedAt: number;
  /** May be undefined if it is longer than the request's `inlineBytes`. The engine then fetches it. */
  payload: string | undefined;
  details: ClaimDetails;
}

/** Tasks without a group share the group `''`. */
export const getGroupName = ({ details }: ClaimedTask): string => details.group ?? '';

export interface ClaimRequest {
  worker: string;
  /**
   * The claim takes at most `limit` tasks of each type, and at most the largest `limit` in all. Each task subtracts its
   * `cost` from `budget`. The claim stops at the first task that does not fit, so cheap tasks cannot starve costly ones.
   */
  types: Array<{ type: string; limit: number; cost: number }>;
  budget: number;
  minPriority?: number;
  inlineBytes: number;
}

export interface ClaimResult {
  /** Higher priority first. Within a type and priority, the oldest first. */
  tasks: ClaimedTask[];
  /** The types that have no task left to claim, or are paused. */
  drainedTypes: string[];
}

export interface CandidateQuery {
  type: string;
  /** Selects up to `limit` groups in name order, starting past `after` and wrapping around to `after` itself. */
  groups?: { after: string | undefined; limit: number; ordered: boolean };
  /** The maximum number of tasks to list for each group, or in all if `groups` is absent. */
  limit: number;
  rateScope?: 'type' | 'group';
}

/** What counts against the limits of a type or a group. */
export interface LimitUsage {
  /** The number of tasks that `claimIfVersion` claimed and that are not settled. */
  running: number;
  /** The number of recorded starts that have not expired. */
  started: number;
  /** The time until the first of those starts expires. */
  freesInMs?: number;
}

export interface Candidate {
  id: string;
  priority: number;
}

/** Sorts by descending priority, then by ascending id. */
export function compareClaimOrder(a: Candidate, b: Candidate): number {
  return b.priority - a.priority || a.id.length - b.id.length || (a.id < b.id ? -1 : 1);
}

export interface CandidateSnapshot {
  /** The type's version. It must be read before the other fields. */
  version: number;
  total: LimitUsage;
  /**
   * The groups that have a ready task. There is one entry named `''` if the query has no `groups`, and none if the type
   * is paused. `tasks` is in claim order. For an ordered group it is the oldest unfinished task, if that is ready.
   * A store with a `SuccessorSource` appends the ready tasks that follow, also if the oldest task is running.
   */
  groups: Array<LimitUsage & { name: string; tasks: Candidate[] }>;
}

export interface ConditionalClaimRequest {
  worker: string;
  type: string;
  version: number;
  ids: string[];
  /** Records each claimed task as a start that expires after `windowMs`, rounded up to a multiple of `stepMs`. */
  rate?: { scope: 'type' | 'group'; windowMs: number; stepMs: number };
  inlineBytes: number;
}

/** Describes how one claim ends. */
export interface Settlement extends WorkerClaim {
  status: 'COMPLETED' | 'ERROR' | 'PENDING';
  result?: string;
  /** The business transaction committed, so its outcome must be deleted with the claim. */
  committed?: boolean;
  /**
   * The business transaction may be open or committed. The store terminates it and inserts a fence as the claim's
   * outcome. If a committed outcome exists, the store completes the task with its result and ignores the other fields.
   */
  fence?: boolean;
  /** For PENDING, the new `runAt`, counted from now. If absent, the task keeps its `runAt` and is ready at once. */
  delayMs?: number;
  counters?: Counters;
  errorMessage?: string;
  progress?: string;
  /** Appended to the task's attempts. Absent if the task never started, and for COMPLETED, which the task records. */
  attempt?: { outcome: AttemptOutcome; error?: string; stack?: string };
  /** The `onError` task, which is inserted atomically with the settlement. */
  errorHandlerTask?: NewTask;
}

/**
 * - `applied`: the settlement was stored.
 * - `locked`: another transaction has locked the task, so the caller must retry.
 * - `stale`: the claim had already ended.
 * - `committed`: the fence found a committed outcome, so the task is COMPLETED.
 */
export type SettleStatus = 'applied' | 'locked' | 'stale' | 'committed';

export interface SettleReport {
  /** One for each settlement, in input order. */
  statuses: SettleStatus[];
  /** A blocked task may depend on one of the tasks that finished. */
  hasDependents: boolean;
}

export interface ReconcileReport {
  /** Claims that the store has in the worker's name and that the worker does not own. */
  orphanedClaims: Claim[];
  /** Claims that the worker owns and that the store no longer has. */
  revokedClaims: Claim[];
  /** The other claims were valid at this time, in epoch milliseconds. */
  confirmedAt: number;
}

/** The handler options that other processes need: a rescuer to apply the crash policy, an admin to explain a wait. */
export interface HandlerSummary {
  type: string;
  onCrash: 'retry' | 'error';
  onError?: string;
  ordered?: boolean;
  globalConcurrency?: { max: number; scope: 'type' | 'group' };
  rateLimit?: { max: number; perMs: number; scope: 'type' | 'group' };
  /** The fingerprint of the schedule that the handler declares. */
  schedule?: string;
}

export interface WorkerRegistration {
  /** Contains only letters, digits and `_.:-`, and is never reused. */
  id: string;
  leaseMs: number;
  concurrency: number;
  handlers: HandlerSummary[];
}

/** The operations with which a worker claims, runs and settles tasks. */
export interface WorkerStore {
  /** Reports this process's notifications, and those of others unless `notify` is false. Returns a stop function. */
  listen(listener: (notification: QueueNotification) => void): () => Promise<void>;

  /** Creates the worker's record or renews its lease. */
  register(worker: WorkerRegistration): Promise<void>;

  /** Renews the lease on a connection that handlers cannot exhaust. Returns false if the lease was revoked. */
  heartbeat(worker: string, runningCount: number): Promise<boolean>;

  /**
   * Transaction 1. Moves ready tasks to PROCESSING, skipping locked tasks and paused types.
   * A worker whose lease was revoked gets none.
   */
  claim(request: ClaimRequest): Promise<ClaimResult>;

  /** Reads the ready tasks of a type with limits, and what counts against those limits. */
  queryCandidates(query: CandidateQuery): Promise<CandidateSnapshot>;

  /**
   * Transaction 1 for a type with limits. If the type still has `version`, claims those of `ids` that are ready and
   * increments the version. Otherwise returns undefined. All claims of the type therefore form one sequence.
   */
  claimIfVersion(request: ConditionalClaimRequest): Promise<ClaimedTask[] | undefined>;

  /** Transaction 2. It uses no connection until its first statement. */
  createTransaction(spec: TransactionSpec): TaskTransaction;

  /** Aborts the open business transactions of these claims, in any process, to release their locks. */
  terminateTransactions(claims: WorkerClaim[]): Promise<void>;

  /** Transaction 3. Each settlement applies only to its own claim number. Never waits long for a lock. */
  settle(settlements: Settlement[]): Promise<SettleReport>;

  /** Updates a task outside its business transaction. Returns false if the claim has ended or the task is locked. */
  updateClaimedTask(claim: Claim, changes: Pick<ClaimDetails, 'progress' | 'isolated'>): Promise<boolean>;

  /** Compares the store's claims for `worker` with `ownedClaims`. Never called while the worker has a claim in flight. */
  reconcile(worker: string, ownedClaims: Claim[]): Promise<ReconcileReport>;
}
