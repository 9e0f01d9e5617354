import { Semaphore } from '../../../core/semaphore.js';

/**
 * The business transaction, or one `transaction(fn)` nested in it. Work in a scope takes turns, and a nested scope
 * holds its parent's turn until it ends. So a savepoint only ever holds its own work.
 */
export class Scope {
  ended: 'released' | 'rolled back' | undefined;
  readonly depth: number;
  readonly lock = new Semaphore(1);

  constructor(readonly parent?: Scope) {
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** Where late work goes: to the scope around one that was released, and nowhere from one that was rolled back. */
  get open(): Scope | undefined {
    if (this.ended === undefined) return this;
    return this.ended === 'released' ? this.parent?.open : undefined;
  }
}
