import type { ClaimedTask } from '../../core/store/worker.store.js';
import type { TaskTypeState } from '../task-type-state.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import { Attempt } from './attempt.js';

/** The attempts that occupy a worker's slots. A Set would keep finished attempts from being collected young. */
export class RunningAttempts {
  private readonly slots: Array<Attempt | undefined> = [];
  private readonly freeIndexes: number[] = [];
  private readonly countByType = new Map<TaskTypeState, number>();

  constructor(private readonly dependencies: WorkerDependencies) {}

  get size(): number {
    return this.slots.length - this.freeIndexes.length;
  }

  count(typeState: TaskTypeState): number {
    return this.countByType.get(typeState) ?? 0;
  }

  /** Returns a copy, so the caller may end attempts while it iterates. */
  list(): Attempt[] {
    return this.slots.filter((attempt) => attempt !== undefined);
  }

  /** Returns the slots in use over the prefetch window, by all types or by one. */
  getLoad(typeState?: TaskTypeState): number {
    const now = performance.now();
    let load = 0;
    for (const attempt of this.slots) {
      if (!attempt || (typeState && attempt.typeState !== typeState)) continue;
      load += attempt.typeState.estimator.getLoad(now - attempt.startedAt);
    }
    return load;
  }

  create(typeState: TaskTypeState, tasks: ClaimedTask[], now: number): Attempt {
    const index = this.freeIndexes.pop() ?? this.slots.length;
    this.countByType.set(typeState, this.count(typeState) + 1);
    return (this.slots[index] = new Attempt(this.dependencies, typeState, tasks, now, index));
  }

  remove({ index, typeState }: Attempt): void {
    this.slots[index] = undefined;
    this.freeIndexes.push(index);
    this.countByType.set(typeState, this.count(typeState) - 1);
  }
}
