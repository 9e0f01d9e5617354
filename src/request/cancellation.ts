import type { EventBus } from '../core/events.js';
import { resolveDescendants } from '../core/finished-parent-queue.js';
import { noop } from '../core/noop.js';
import type { CancelResult, TaskSelector, Transaction } from '../core/store/request.store.js';
import type { TaskStore } from '../core/store/task.store.js';

interface CancelOptions {
  /** The ids of tasks that are not cancelled even if they match. */
  exceptIds?: string[];
  transaction?: Transaction;
}

/** Cancels the unfinished tasks that match `selector`, then their dependents. Returns the ids of the matches. */
export async function cancelTasks(
  store: TaskStore,
  events: EventBus,
  selector: TaskSelector,
  { exceptIds = [], transaction }: CancelOptions = {},
): Promise<string[]> {
  const result = await store.requests.cancel(selector, exceptIds, transaction);
  if (result.cancelledIds.length === 0) return [];
  for (const id of result.cancelledIds) events.emit('cancelled', { id });

  // A failure here only delays the effects: the workers find revoked claims and blocked dependents by themselves.
  const propagate = (): Promise<void> => propagateCancellation(store, events, result).catch(noop);
  if (transaction) store.requests.afterCommit(transaction, () => void propagate());
  else await propagate();
  return result.cancelledIds;
}

/** Releases or cancels the dependents of `parentIds`, and of each task that this cancels. */
export async function cascadeToDependents(store: TaskStore, events: EventBus, parentIds: string[]): Promise<void> {
  const isComplete = await resolveDescendants(parentIds, async (ids) => {
    const resolution = await store.maintenance.resolveDependents(ids, false);
    for (const id of resolution.cancelledIds) events.emit('cancelled', { id });
    return resolution;
  });
  if (!isComplete) store.notifier.publish({ missed: true });
}

async function propagateCancellation(store: TaskStore, events: EventBus, result: CancelResult): Promise<void> {
  if (result.fencedClaims.length > 0) {
    // The transactions are terminated first, because a notified worker returns their connections to the app's pool.
    await store.worker.terminateTransactions(result.fencedClaims);
    store.notifier.publish({ revoked: true });
  }
  await cascadeToDependents(store, events, result.cancelledIds);
}
