import type { DependencyResolution } from './store/maintenance.store.js';

/** Beyond this size, ids are dropped instead of kept through an outage. The workers' sweep finds their dependents. */
const MAX_QUEUE_SIZE = 100_000;
const RESOLVE_BATCH_SIZE = 1_000;
/** How many batches a caller resolves itself before it leaves the rest to the workers. */
const MAX_CASCADE_BATCHES = 200;

type Resolve = (parentIds: string[]) => Promise<DependencyResolution>;

/** The finished tasks whose dependents have yet to be released or cancelled. */
export class FinishedParentQueue {
  private readonly ids = new Set<string>();

  add(ids: string[]): void {
    if (this.ids.size < MAX_QUEUE_SIZE) for (const id of ids) this.ids.add(id);
  }

  /** Resolves the dependents of one batch of parents. In the result, `hasMore` covers the whole queue. */
  async resolveBatch(resolve: Resolve): Promise<DependencyResolution> {
    // The batch is removed before the call, because an id that is added again meanwhile may have finished only then.
    const batch = this.ids.values().take(RESOLVE_BATCH_SIZE).toArray();
    for (const id of batch) this.ids.delete(id);
    const resolution = await resolve(batch).catch((error: unknown) => {
      this.add(batch);
      throw error;
    });
    // A cancelled task may have dependents too. An incomplete batch goes last, so that a wide fan-out delays no other.
    const { cancelledIds, recheckIds = [], hasMore } = resolution;
    this.add([...cancelledIds, ...recheckIds, ...(hasMore ? batch : [])]);
    return { ...resolution, hasMore: hasMore || this.ids.size > 0 };
  }
}

/**
 * Resolves the dependents of `parentIds`, and theirs in turn, for a process that may have no worker.
 * Returns false if it reached its limit, in which case the caller notifies the workers.
 */
export async function resolveDescendants(parentIds: string[], resolve: Resolve): Promise<boolean> {
  const parents = new FinishedParentQueue();
  parents.add(parentIds);
  for (let count = 0; count < MAX_CASCADE_BATCHES; count++) {
    if (!(await parents.resolveBatch(resolve)).hasMore) return true;
  }
  return false;
}
