import type { WorkerRecord } from '../core/store/maintenance.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { HandlerSummary } from '../core/store/worker.store.js';
import type { WorkerInfo } from './stats.types.js';

const isAlive = (worker: WorkerRecord): boolean => worker.silentMs <= worker.leaseMs;

export async function listWorkers(store: TaskStore): Promise<WorkerInfo[]> {
  const workers = await store.maintenance.listWorkers();
  return workers
    .map((worker) => {
      const { id, startedAt, silentMs, concurrency, running, handlers } = worker;
      const types = handlers.map(({ type }) => type).sort();
      return { id, startedAt, silentMs, alive: isAlive(worker), concurrency, running, types };
    })
    .sort((a, b) => +a.startedAt - +b.startedAt);
}

export interface LiveWorkers {
  size: number;
  /** The handlers of the live workers by type, with that of the newest worker first. */
  handlers: Map<string, HandlerSummary[]>;
}

export async function getLiveWorkers(store: TaskStore): Promise<LiveWorkers> {
  const workers = (await store.maintenance.listWorkers()).filter(isAlive).sort((a, b) => +b.startedAt - +a.startedAt);
  const handlers = workers.flatMap((worker) => worker.handlers);
  return { size: workers.length, handlers: Map.groupBy(handlers, ({ type }) => type) };
}
