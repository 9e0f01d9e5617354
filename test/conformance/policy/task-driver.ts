import { resolveDescendants } from '../../../src/core/finished-parent-queue.ts';
import type { ClaimedTask } from '../../../src/core/store/worker.store.ts';
import type { TaskStatus } from '../../../src/core/task.ts';
import { createManualWorker, getStore } from '../../support/faults.ts';
import type { TestStore } from '../../support/queue-app.ts';
import { HOUR } from '../../support/time.ts';

export const STATUSES: TaskStatus[] = ['PENDING', 'PROCESSING', 'COMPLETED', 'ERROR', 'CANCELLED'];

export type TaskDriver = Awaited<ReturnType<typeof createTaskDriver>>;

/** Moves tasks between statuses through the store contract alone, so that no running worker changes them. */
export async function createTaskDriver(testStore: TestStore) {
  const app = await testStore.boot({ options: { worker: false, notify: false } });
  const store = getStore(app);
  const worker = await createManualWorker(app, testStore, HOUR);
  const claims = new Map<string, ClaimedTask>();
  return {
    store,

    /** Claims every ready task of `type`, and returns their ids. */
    async claimAll(type: string): Promise<string[]> {
      const tasks = await worker.claim(type, 100);
      for (const task of tasks) claims.set(task.id, task);
      return tasks.map(({ id }) => id);
    },

    /** Settles or cancels the claimed task `id`. It does nothing if `status` is not a final one. */
    async finishTask(id: string, status: TaskStatus): Promise<void> {
      if (status === 'CANCELLED') await store.requests.cancel({ ids: [id] }, []);
      if (status !== 'COMPLETED' && status !== 'ERROR') return;
      await store.worker.settle([{ id, claim: claims.get(id)!.claim, worker: worker.id, status }]);
    },

    async resolveDependents(parentIds: string[]): Promise<void> {
      await resolveDescendants(parentIds, (ids) => store.maintenance.resolveDependents(ids, false));
    },
  };
}
