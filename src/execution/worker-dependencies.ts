import type { QueueRuntime } from '../core/queue-runtime.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { ConditionWaiter } from './condition-waiter.js';
import type { LoopSupervisor } from './loop-supervisor.js';
import type { TaskTypeState } from './task-type-state.js';
import type { WorkerIdentity } from './worker-identity.js';

/** The collaborators that every part of one worker is constructed with. */
export interface WorkerDependencies extends Pick<QueueRuntime, 'settings' | 'events' | 'clock' | 'attemptStorage'> {
  readonly store: TaskStore;
  /** The id of the schema's installation, which is part of each idempotency key. */
  readonly installation: string;
  readonly identity: WorkerIdentity;
  readonly loops: LoopSupervisor;
  readonly conditions: ConditionWaiter;
  readonly typeStates: ReadonlyMap<string, TaskTypeState>;
}
