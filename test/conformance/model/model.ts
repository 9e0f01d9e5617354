import type { TaskStatus } from '../../../src/core/task.ts';

/** The state that the store contract prescribes for a task. */
export interface ModelTask {
  id: string;
  status: TaskStatus | 'deleted';
  priority: number;
  key: string | undefined;
  due: boolean;
  claim: number;
  retryCount: number;
  outcomes: string[];
  /** The claim whose transaction committed. */
  committedBy: number | undefined;
}

export interface ModelClaim {
  task: ModelTask;
  claim: number;
  worker: number;
  /** The worker has attempted the commit or has rolled back. It does either only once for a claim. */
  isTransactionEnded: boolean;
}

export class Model {
  readonly tasks: ModelTask[] = [];
  /** Includes ended claims, so that commands also come from workers whose claim was revoked. */
  readonly claims: ModelClaim[] = [];
  readonly expiredWorkers = new Set<number>();

  findKeyOwner(key: string | undefined): ModelTask | undefined {
    return this.tasks.find((task) => key !== undefined && task.key === key && isUnfinished(task));
  }

  /** Returns the tasks in claim order: by descending priority, then oldest first. */
  listClaimable(): ModelTask[] {
    return this.tasks.filter(({ status, due }) => status === 'PENDING' && due).sort((a, b) => b.priority - a.priority);
  }

  listValidClaims(worker: number): ModelClaim[] {
    return this.claims.filter((claim) => claim.worker === worker && isValid(claim));
  }
}

export const isUnfinished = ({ status }: ModelTask): boolean => status === 'PENDING' || status === 'PROCESSING';

export const isValid = ({ task, claim }: ModelClaim): boolean => task.status === 'PROCESSING' && task.claim === claim;

export const hasCommitted = ({ task, claim }: ModelClaim): boolean => task.committedBy === claim;

export function endTask(task: ModelTask, status: TaskStatus, outcome?: string): void {
  task.status = status;
  if (outcome) task.outcomes.push(outcome);
}
