import type { MaintenanceStore } from '../../../core/store/maintenance.store.js';
import { recordActivity } from '../activity.js';
import type { StoreContext } from '../context.js';
import { deregisterWorker, expireWorker, listWorkers, restoreMissingWorkerRecords } from '../workers.js';
import { promoteDueTasks } from './promote.js';
import { Pruner } from './prune.js';
import { resolveDependents, type SweepCursor } from './resolve-dependents.js';

export function createMaintenanceStore(db: StoreContext): MaintenanceStore {
  const { withTimeout } = db;
  const pruner = new Pruner(db);
  const sweepCursor: SweepCursor = { edgeId: '', taskId: '' };
  let cleanedUpAt = -Infinity;

  /** Once in each `leaseMs`, cleans up after instances that died in the middle of an operation. */
  const cleanUpOrphans = async (): Promise<void> => {
    if (performance.now() - cleanedUpAt < db.settings.leaseMs) return;
    cleanedUpAt = performance.now();
    await Promise.all([restoreMissingWorkerRecords(db), db.sessions.terminateAbandoned()]);
  };

  return {
    promoteDueTasks: (request) => withTimeout(cleanUpOrphans().then(() => promoteDueTasks(db, request))),
    resolveDependents: (ids, sweep) => withTimeout(resolveDependents(db, ids, sweep ? sweepCursor : undefined)),
    listWorkers: () => withTimeout(listWorkers(db)),
    expireWorker: (worker) => withTimeout(expireWorker(db, worker)),
    deregisterWorker: (worker) => withTimeout(deregisterWorker(db, worker)),
    prune: (retentionMs) => pruner.prune(retentionMs),
    recordActivity: (activity) => withTimeout(recordActivity(db, activity)),
  };
}
