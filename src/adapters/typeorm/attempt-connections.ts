import type { QueryRunner } from 'typeorm';
import { AttemptShare } from '../../stores/postgres/transaction/attempt-share.js';
import type { ConnectionBudget, Waiter } from '../../stores/postgres/transaction/connection-budget.js';

interface Hold {
  /** Calls of its runner that are under way. */
  calls: number;
  start(): void;
  waiter: Waiter;
  /** Set once it may take a connection. */
  giveBack?: () => void;
}

/**
 * Keeps an attempt that takes connections itself within the handlers' budget: one share for each. If all those that it
 * has are idle, they may be waiting for the next one, as a transaction does for a query beside it. That one comes from
 * the spare budget, since with every share held in this way none would ever come back.
 */
export class AttemptConnections {
  private readonly waiting = new Set<Hold>();
  private readonly holding = new Set<Hold>();
  private readonly spare: AttemptShare;

  constructor(
    private readonly budget: ConnectionBudget,
    spareBudget: ConnectionBudget,
  ) {
    this.spare = new AttemptShare(spareBudget);
  }

  /** Makes an ordinary runner wait for a share before it takes a connection. */
  budgeted(runner: QueryRunner): QueryRunner {
    const connect = runner.connect.bind(runner);
    const query = runner.query.bind(runner) as (...args: unknown[]) => Promise<never>;
    const release = runner.release.bind(runner);
    const hold: Hold = {
      calls: 0,
      start: () => undefined,
      waiter: {
        admit: (_, handedOn) => {
          handedOn?.release();
          this.admit(hold);
          hold.giveBack = () => this.budget.release();
          hold.start();
        },
      },
    };
    let admitted: Promise<void> | undefined;
    runner.connect = () => this.during(hold, () => (admitted ??= this.request(hold)).then(connect));
    runner.query = (...args: unknown[]) => this.during(hold, () => query(...args));
    runner.release = async () => {
      admitted ??= Promise.resolve();
      await release();
      void admitted.then(() => {
        if (this.holding.delete(hold)) hold.giveBack!();
        this.lendSoon();
      });
    };
    return runner;
  }

  private request(hold: Hold): Promise<void> {
    return new Promise((resolve) => {
      hold.start = resolve;
      this.waiting.add(hold);
      this.budget.request(hold.waiter);
      this.lendSoon();
    });
  }

  private admit(hold: Hold): void {
    this.waiting.delete(hold);
    this.holding.add(hold);
  }

  private async during<T>(hold: Hold, call: () => Promise<T>): Promise<T> {
    hold.calls++;
    try {
      return await call();
    } finally {
      hold.calls--;
      this.lendSoon();
    }
  }

  /** After the promise callbacks that are due, in which a runner goes on or is released. */
  private lendSoon(): void {
    if (this.waiting.size > 0 && this.holding.size > 0) setImmediate(() => void this.lend());
  }

  private async lend(): Promise<void> {
    const [hold] = this.waiting;
    if (!hold || this.holding.size === 0 || [...this.holding].some(({ calls }) => calls > 0)) return;
    this.budget.withdraw(hold.waiter);
    this.admit(hold);
    await this.spare.enter();
    hold.giveBack = () => this.spare.leave();
    hold.start();
  }
}
