import { waitAtMost } from '../../core/deadline-timer.js';
import { createCrashedSettlement } from '../../core/retry-policy.js';
import type { Settler } from '../settle/settler.js';
import type { WorkerDependencies } from '../worker-dependencies.js';

export interface RescueHost {
  readonly settler: Settler;
  /** Returns for how long this worker's own heartbeats have succeeded without a gap. */
  getHealthyDurationMs(): number;
}

/**
 * Settles the tasks of workers whose lease has expired, under the crash policy that each of them registered. Every
 * task is fenced: it is completed if its transaction had committed, and otherwise that transaction can never commit.
 */
export async function rescueTasks(
  { store, identity, conditions }: WorkerDependencies,
  host: RescueHost,
): Promise<void> {
  for (const { id, silentMs, leaseMs, handlers } of await store.maintenance.listWorkers()) {
    // After an outage every lease has expired, so only the time during which the store was reachable counts.
    if (id === identity.id || Math.min(silentMs, host.getHealthyDurationMs()) <= leaseMs) continue;
    const policyByType = new Map(handlers.map((handler) => [handler.type, handler]));
    const tasks = await store.maintenance.expireWorker(id);
    let unsettledCount = tasks.length;
    for (const task of tasks) {
      const settlement = createCrashedSettlement(task, id, policyByType.get(task.type) ?? { onCrash: 'retry' });
      host.settler.add({ ...settlement, onSettled: () => unsettledCount-- });
    }
    // Waiting keeps the next round from rescuing the same tasks. The timeout keeps a locked task from blocking others.
    const allSettled = conditions.waitUntil(() => unsettledCount === 0);
    await waitAtMost(leaseMs / 4, allSettled);
  }
}
