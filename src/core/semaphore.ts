import { removeItem } from './lists.js';

/**
 * A FIFO counting semaphore. With one permit it is a mutex. Unlike `navigator.locks` and promise-based libraries, it
 * grants a free permit synchronously and lets a waiter withdraw, which a business transaction needs when it times out.
 */
export class Semaphore {
  private readonly waiters: Array<() => void> = [];

  constructor(private freeCount: number) {}

  get hasFreePermit(): boolean {
    return this.freeCount > 0;
  }

  /** Calls `onGranted` when it holds a permit, which may be before this returns. The holder must call `release`. */
  request(onGranted: () => void): void {
    if (this.freeCount <= 0) return void this.waiters.push(onGranted);
    this.freeCount--;
    onGranted();
  }

  /** Cancels a `request` that has not been granted. */
  withdraw(onGranted: () => void): void {
    removeItem(this.waiters, onGranted);
  }

  /** Takes a permit. Returns a promise only if the caller has to wait for one. The caller must call `release`. */
  acquire(): Promise<void> | undefined {
    if (this.freeCount <= 0) return new Promise((resolve) => this.waiters.push(resolve));
    this.freeCount--;
    return undefined;
  }

  release(): void {
    const next = this.waiters.shift();
    if (next) next();
    else this.freeCount++;
  }

  async runWithPermit<T>(work: () => Promise<T>): Promise<T> {
    const waiting = this.acquire();
    if (waiting) await waiting;
    try {
      return await work();
    } finally {
      this.release();
    }
  }
}
