import type { ClaimRequest, ClaimResult } from '../../../core/store/worker.store.js';
import type { StoreContext } from '../context.js';
import { claimByIds } from './claimed-tasks.js';
import { readReadyTasks } from './ready-tasks.js';

const MAX_ROUNDS = 3;

export async function claimTasks(db: StoreContext, request: ClaimRequest): Promise<ClaimResult> {
  for (let round = 1; ; round++) {
    const { ids, drainedTypes } = await selectClaimableIds(db, request);
    const tasks = await claimByIds(db, ids, 'claimed', request);
    // If every selected task was locked or went to another worker, more tasks may be ready, so the loop repeats.
    if (tasks.length > 0 || ids.length === 0 || round === MAX_ROUNDS) return { tasks, drainedTypes };
  }
}

/**
 * Scans the ready tasks of all requested types in claim order. When a type is paused or reaches its limit, the scan is
 * repeated without it, so that its backlog cannot hide the tasks of other types.
 */
async function selectClaimableIds(
  db: StoreContext,
  request: ClaimRequest,
): Promise<{ ids: string[]; drainedTypes: string[] }> {
  const { minPriority } = request;
  const quotas = new Map(
    request.types.map(({ type, limit, cost }) => [type, { remainingCount: Math.floor(limit), cost, selectedCount: 0 }]),
  );
  const selectedIds = new Set<string>();
  const drainedTypes: string[] = [];
  const exceptIds = await db.skipLocked.refreshLockedIds();
  // With many cheap types, `budget` alone would let one claim read and take far too many tasks.
  const maxCount = Math.max(...quotas.values().map(({ remainingCount }) => remainingCount));
  let { budget } = request;

  scan: for (;;) {
    let remainingCount = 0;
    let rereadCount = 0;
    let minCost = Infinity;
    for (const [type, quota] of quotas) if (quota.remainingCount < 1) quotas.delete(type);
    for (const quota of quotas.values()) {
      remainingCount += quota.remainingCount;
      rereadCount += quota.selectedCount;
      minCost = Math.min(minCost, quota.cost);
    }
    if (quotas.size === 0 || minCost > budget || selectedIds.size === maxCount) break;

    const affordableCount = minCost > 0 ? Math.floor(budget / minCost) : Infinity;
    const limit = rereadCount + Math.min(remainingCount, maxCount - selectedIds.size, affordableCount);
    const { tasks, pausedTypes } = await readReadyTasks(db, [...quotas.keys()], { limit, minPriority, exceptIds });
    for (const type of pausedTypes) if (quotas.delete(type)) drainedTypes.push(type);

    for (const { _id, type } of tasks) {
      const quota = quotas.get(type);
      if (!quota || selectedIds.has(_id)) continue;
      if (quota.remainingCount < 1) {
        quotas.delete(type);
        continue;
      }
      if (quota.cost > budget || selectedIds.size === maxCount) break scan;
      quota.remainingCount--;
      quota.selectedCount++;
      budget -= quota.cost;
      selectedIds.add(_id);
    }
    if (tasks.length < limit) {
      // Tasks below `minPriority` were not read, so their types may not be drained.
      if (minPriority === undefined) drainedTypes.push(...quotas.keys());
      break;
    }
  }
  return { ids: [...selectedIds], drainedTypes };
}
