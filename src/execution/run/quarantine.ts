import type { BackgroundLoop } from '../../core/background-loop.js';
import { DeadlineTimer } from '../../core/deadline-timer.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import { QUARANTINE_HOLD_TIMEOUT_MS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';

export interface QuarantineHost {
  /** Whether no task is running, buffered or waiting to be settled. */
  isIdle(): boolean;
  startTask(task: ClaimedTask): void;
  releaseClaims(tasks: ClaimedTask[]): void;
  onEnded(): void;
}

/**
 * Holds the tasks that may be what crashed their previous workers. The worker stops claiming, lets its other tasks
 * finish, and runs these one at a time, so that another crash identifies one task and affects no other.
 */
export class Quarantine {
  tasks: ClaimedTask[] = [];
  isActive = false;
  private readonly loop: BackgroundLoop;
  private readonly timer = new DeadlineTimer(() => this.host.releaseClaims(this.tasks.splice(1)));

  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly host: QuarantineHost,
  ) {
    this.loop = dependencies.loops.createLoop(() => this.runIsolated());
  }

  add(tasks: ClaimedTask[]): void {
    this.tasks.push(...tasks);
    this.isActive = true;
    this.timer.setIn(QUARANTINE_HOLD_TIMEOUT_MS);
    this.loop.requestRun();
  }

  /** Removes and returns the tasks that match `predicate`. */
  remove(predicate: (task: ClaimedTask) => boolean): ClaimedTask[] {
    const removed = this.tasks.filter(predicate);
    this.tasks = this.tasks.filter((task) => !predicate(task));
    return removed;
  }

  stop(): void {
    this.timer.stop();
  }

  private async runIsolated(): Promise<void> {
    const { conditions, store } = this.dependencies;
    for (;;) {
      await conditions.waitUntil(() => this.host.isIdle());
      const [task] = this.tasks;
      if (!task) break;
      const isMarked = await store.worker.updateClaimedTask(task, { isolated: true });
      if (this.tasks[0] !== task) continue;
      this.tasks.shift();
      if (isMarked) this.host.startTask(task);
      else this.host.releaseClaims([task]);
    }
    this.isActive = false;
    this.host.onEnded();
  }
}
