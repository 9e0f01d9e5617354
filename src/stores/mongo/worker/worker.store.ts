import { Semaphore } from '../../../core/semaphore.js';
import type { WorkerStore } from '../../../core/store/worker.store.js';
import type { StoreContext } from '../context.js';
import { BusinessTransaction } from '../transaction/business-transaction.js';
import { NoTransaction } from '../transaction/no-transaction.js';
import { registerWorker, renewLease } from '../workers.js';
import { queryCandidates } from './candidates.js';
import { claimTasks } from './claim.js';
import { reconcileClaims, updateClaimedTask } from './claimed-tasks.js';
import { claimIfVersion } from './conditional-claim.js';
import { settleClaims } from './settle.js';

export function createWorkerStore(db: StoreContext): WorkerStore {
  const { withTimeout } = db;
  // A business transaction runs one statement at a time, so limiting the transactions limits their connections.
  const permits = new Semaphore(db.settings.maxConnections ?? getDefaultMaxConnections(db.client.options.maxPoolSize));
  return {
    listen: (listener) => db.channel.listen(listener),
    register: (registration) => withTimeout(registerWorker(db, registration)),
    heartbeat: (worker, runningCount) => withTimeout(renewLease(db, worker, runningCount)),
    claim: (request) => withTimeout(claimTasks(db, request)),
    queryCandidates: (query) => withTimeout(queryCandidates(db, query)),
    claimIfVersion: (request) => withTimeout(claimIfVersion(db, request)),
    createTransaction: (spec) =>
      spec.transactional ? new BusinessTransaction(db, permits, spec) : new NoTransaction(db.client),
    terminateTransactions: (claims) => db.sessions.terminateByClaims(claims),
    settle: (settlements) => withTimeout(settleClaims(db, settlements)),
    updateClaimedTask: (claim, changes) => withTimeout(updateClaimedTask(db, claim, changes)),
    reconcile: (worker, ownedClaims) => withTimeout(reconcileClaims(db, worker, ownedClaims)),
  };
}

/** Reserves part of the pool for the app and for the queue's own statements. A `poolSize` of 0 means no limit. */
function getDefaultMaxConnections(poolSize: number): number {
  const reservedCount = Math.max(3, Math.round(poolSize * 0.3));
  return poolSize === 0 ? Infinity : Math.max(1, poolSize - reservedCount);
}
