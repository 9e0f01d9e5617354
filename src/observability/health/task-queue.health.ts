import { Inject, Injectable } from '@nestjs/common';
import { getQueueStats } from '../../stats/queue-stats.js';
import { waitAtMost } from '../../core/deadline-timer.js';
import { type Duration, durationOf, parseDuration } from '../../core/validation/duration.js';
import { objectOf, parseTypes } from '../../core/validation/parsers.js';
import type { TaskType } from '../../core/task.js';
import { QueueRuntime } from '../../core/queue-runtime.js';

export interface TaskQueueHealthOptions {
  /** How long to wait for the database. Default `'3s'`. */
  timeout?: Duration;
  /** Down if a task has been due for longer than this, unless its type is paused. Default: not checked. */
  maxWait?: Duration;
  /** Down unless each of these types has a live worker, in any process. Default: not checked. */
  workersFor?: TaskType[];
}

type HealthStatus = { status: 'up' } | { status: 'down'; message: string };

/** The result type of an indicator in @nestjs/terminus, declared here to avoid a dependency on that package. */
export type TaskQueueHealth<Key extends string = string> = Record<Key, HealthStatus>;

const parseOptions = objectOf({ timeout: durationOf(1), maxWait: parseDuration, workersFor: parseTypes });

/** List it in a module's `providers`, and pass `() => indicator.check('tasks')` to `HealthCheckService.check`. */
@Injectable()
export class TaskQueueHealthIndicator {
  private isWorkerFailing = false;

  constructor(@Inject(QueueRuntime) private readonly queue: QueueRuntime) {
    queue.events.on('outage', () => (this.isWorkerFailing = true));
    queue.events.on('recovered', () => (this.isWorkerFailing = false));
  }

  /** Reports `up` if the database responds and this process's worker, if it has one, is not in an outage. */
  async check<Key extends string>(key: Key, options: TaskQueueHealthOptions = {}): Promise<TaskQueueHealth<Key>> {
    const { timeout = 3_000, maxWait, workersFor = [] } = parseOptions(options, '');
    let problems = [`The database did not respond within ${timeout} ms.`];
    const checking = this.findProblems(maxWait, workersFor).then(
      (found) => (problems = found),
      // Health routes are often public, so the driver's message, which names hosts and users, is omitted.
      () => (problems = ['The database cannot be reached or read.']),
    );
    await waitAtMost(timeout, checking);
    const health: HealthStatus =
      problems.length > 0 ? { status: 'down', message: problems.join(' ') } : { status: 'up' };
    return { [key]: health } as TaskQueueHealth<Key>;
  }

  private async findProblems(maxWaitMs: number | undefined, workersFor: string[]): Promise<string[]> {
    const store = await this.queue.open();
    await store.maintenance.listWorkers();
    if (this.isWorkerFailing) return ["This process's worker is failing. The log has the cause."];
    if (maxWaitMs === undefined && workersFor.length === 0) return [];

    const { types } = await getQueueStats(store);
    const overdueTypes = types.filter(
      ({ paused, oldestDueMs }) => !paused && (oldestDueMs ?? 0) > (maxWaitMs ?? Infinity),
    );
    const unhandledTypes = workersFor.filter(
      (required) => !types.some(({ type, workers }) => type === required && workers > 0),
    );
    return [
      ...overdueTypes.map(
        ({ type, oldestDueMs }) => `A task of "${type}" has been due for ${Math.round(oldestDueMs!)} ms.`,
      ),
      ...unhandledTypes.map((type) => `No live worker handles "${type}".`),
    ];
  }
}
