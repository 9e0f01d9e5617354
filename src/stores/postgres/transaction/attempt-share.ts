import type { ConnectionBudget } from './connection-budget.js';

/** One attempt's share of a budget, for work that takes connections itself. Nested work uses the same share. */
export class AttemptShare {
  private users = 0;
  private granted: Promise<void> | undefined;

  constructor(private readonly budget: ConnectionBudget) {}

  enter(): Promise<void> {
    this.users++;
    return (this.granted ??= new Promise((resolve) =>
      this.budget.request({
        admit(_, handedOn) {
          handedOn?.release();
          resolve();
        },
      }),
    ));
  }

  /** Once for each `enter` that has resolved. */
  leave(): void {
    if (--this.users > 0) return;
    this.granted = undefined;
    this.budget.release();
  }
}
