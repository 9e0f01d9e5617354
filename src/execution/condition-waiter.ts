interface Waiter extends PromiseWithResolvers<void> {
  predicate: () => boolean;
  rejectOnFailure: boolean;
}

/** Waits for conditions on a worker's state without polling. The worker calls `check` after each step of any part. */
export class ConditionWaiter {
  private readonly waiters = new Set<Waiter>();

  /** Resolves once `predicate` returns true. With `rejectOnFailure`, rejects if a store operation fails first. */
  waitUntil(predicate: () => boolean, { rejectOnFailure = false } = {}): Promise<void> {
    const waiter: Waiter = { ...Promise.withResolvers(), predicate, rejectOnFailure };
    this.waiters.add(waiter);
    this.check();
    return waiter.promise;
  }

  check(): void {
    if (this.waiters.size === 0) return;
    for (const waiter of this.waiters) if (waiter.predicate() && this.waiters.delete(waiter)) waiter.resolve();
  }

  reportFailure(error: unknown): void {
    for (const waiter of this.waiters) if (waiter.rejectOnFailure && this.waiters.delete(waiter)) waiter.reject(error);
  }
}
