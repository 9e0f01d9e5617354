/**
 * The stored documents. Processes of adjacent releases share them, so collection names, fields, state values and index
 * names change only through a migration. Stored names that differ from the code's vocabulary are explained here.
 */
import type { Timestamp } from 'mongodb';
import type { Claim } from '../../core/store/claim.js';
import type { Activity } from '../../core/store/maintenance.store.js';
import type { ScheduleRecord } from '../../core/store/schedule.store.js';
import type { Counters } from '../../core/store/worker.store.js';
import type { FinishedStatus, TaskAttempt } from '../../core/task.js';

/** The states of a PENDING task. The index `waiting` covers them. */
export const PENDING_STATES = ['ready', 'scheduled', 'blocked'] as const;
/** The states of a PROCESSING task. `admitted`, also an index, means claimed by `claimIfVersion`, under limits. */
export const PROCESSING_STATES = ['claimed', 'admitted'] as const;
export const UNFINISHED_STATES = [...PENDING_STATES, ...PROCESSING_STATES] as const;
export const FINISHED_STATES = ['COMPLETED', 'ERROR', 'CANCELLED'] as const;

/** `held`, also an index, is the tombstone of a deleted task that retains its key until `heldUntil`. */
export type State = (typeof UNFINISHED_STATES)[number] | FinishedStatus | 'held';

export const IS_PENDING = { state: { $in: PENDING_STATES } };
export const IS_PROCESSING = { state: { $in: PROCESSING_STATES } };
export const IS_UNFINISHED = { state: { $in: UNFINISHED_STATES } };

export const isStateIn = (states: readonly State[], state: State): boolean => states.includes(state);

/** A task stays in one document for its whole life, so that each state transition is one atomic write. */
export interface TaskDocument extends Partial<Counters> {
  _id: string;
  /** The enqueue order. The server replaces an empty Timestamp with its current one on insert. */
  seq: Timestamp;
  state: State;
  type: string;
  /** Whether `group` is set. Only such tasks are in the group indexes. */
  grouped: boolean;
  priority: number;
  claim: number;
  runAt: Date;
  createdAt: Date;
  payload: string;
  retries?: number;
  refTable?: string;
  refId?: string;
  /** `''` once a worker has assigned the default group to a task that was enqueued without one. */
  group?: string;
  context?: string;
  key?: string;
  /** Set while the task is in the unique index `key`. 0 may run, and 1 is a debounced successor that must wait. */
  slot?: 0 | 1;
  /** The id of a debounced successor's predecessor. */
  follows?: string;
  uniqueForMs?: number;
  heldUntil?: Date;
  /** The task was enqueued with `after`. */
  dependent?: true;
  /** The option `runOnDependencyFailure`. */
  runsAnyway?: boolean;
  /** The task is blocked, and `resolveDependents` must check it even if it is told of no finished parent. */
  unseen?: true;
  worker?: string;
  /** The token of the write that claimed the task. The writer reads back by its token to learn what it changed. */
  transId?: string;
  /** The token of the last settlement, cancellation, debounce or dependency resolution. */
  changeId?: string;
  /** The token of the last admin write. It is separate because a fast settlement would overwrite `changeId`. */
  adminId?: string;
  /** A counter that is incremented only to lock the document. */
  touches?: number;
  startedAt?: Date;
  finishedAt?: Date;
  /** `ClaimDetails.isolated`. */
  alone?: true;
  progress?: string;
  result?: string;
  errorMessage?: string;
  /** All attempts except the one that completed the task. */
  attempts?: Array<Omit<TaskAttempt, 'error' | 'stack'> & { error?: string; stack?: string }>;
}

/** Records how a claim's business transaction ended. The first insert wins. A committed outcome has no `fencedAt`. */
export interface OutcomeDocument {
  _id: string;
  fencedAt?: Date;
  result?: string;
}

export const getOutcomeId = ({ id, claim }: Claim): string => `${id}:${claim}`;

export function parseOutcomeId(outcomeId: string): Claim {
  const [id, claim] = outcomeId.split(':');
  return { id: id!, claim: Number(claim) };
}

/** One dependency of `child` on `parent`. */
export interface EdgeDocument {
  _id: string;
  child: string;
  parent: string;
  /**
   * A `DependencyStatus`, or `new` if `resolveDependents` has yet to check the parent. The values sort so that a
   * child's first edge in the index `child` determines whether it is cancelled, stays blocked or is released.
   */
  status: 'failed' | 'new' | 'open' | 'satisfied';
  runsAnyway?: boolean;
  /** The edge links a debounced successor to its predecessor, and is not reported as a dependency. */
  follows?: true;
  /** The `ParentStatus` that made the edge fail. */
  ending?: string;
}

export const getEdgeId = (child: string, parent: string): string => `${child}:${parent}`;

/** In the collection `doubts`. Names a child that may not exist, so that pruning can find its orphaned edges. */
export interface OrphanCandidateDocument {
  _id: string;
  since: Date;
}

export interface WorkerDocument {
  _id: string;
  startedAt: Date;
  /** The time of the last heartbeat. */
  seenAt: Date;
  leaseMs: number;
  concurrency: number;
  running: number;
  handlers: string;
  /** The lease was revoked. */
  retired: boolean;
}

/** In the collection `gates`. `_id` is the task type. */
export interface TypeStateDocument {
  _id: string;
  version?: number;
  paused?: boolean;
}

/** In the collection `starts`. The number of `starts` counts against a rate limit until `expiresAt`. */
export interface RateBucketDocument {
  _id: string;
  type: string;
  group: string;
  expiresAt: Date;
  starts: number;
}

export type ScheduleDocument = Omit<ScheduleRecord, 'name'> & { _id: string; key: string; declared: boolean };

export type ActivityDocument = Activity & { _id: string; at: Date };

/** In the capped collection `signals`. */
export interface NotificationDocument {
  _id: string;
  /** Set by the server, like a task's `seq`. */
  at: Timestamp;
  /** The id of the sending process. */
  origin: string;
  /** The `QueueNotification` as JSON. */
  wake: string;
}
