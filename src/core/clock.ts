/**
 * The difference between the queue's time and the database's clock. It is 0 except during `runDue({ until })`, which
 * moves time forward for some task types so that tests need not sleep. Stores add `offsetMs` wherever they decide
 * whether a task or schedule is due, or whether a rate limit has room.
 */
export class QueueClock {
  #offsetMs = 0;
  #simulatedTypes: string[] | undefined;

  get offsetMs(): number {
    return this.#offsetMs;
  }

  /** While `offsetMs` is positive, only tasks and schedules of these types may become due. Otherwise undefined. */
  get offsetTypes(): string[] | undefined {
    return this.#offsetMs > 0 ? this.#simulatedTypes : undefined;
  }

  /** Whether a simulation is running for `type`. Nothing waits in real time for such a type. */
  isSimulating(type: string): boolean {
    return this.#simulatedTypes?.includes(type) ?? false;
  }

  /** Starts a simulation for `types`. Disposing of the result returns to the database's time. */
  simulate(types: string[]): Disposable {
    this.#simulatedTypes = types;
    return {
      [Symbol.dispose]: () => {
        this.#offsetMs = 0;
        this.#simulatedTypes = undefined;
      },
    };
  }

  advance(ms: number): void {
    this.#offsetMs += ms;
  }
}
