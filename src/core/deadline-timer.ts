/** `setTimeout` fires immediately if its delay is larger. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** One timer for many deadlines. It calls `onExpire` at the earliest deadline that was set, and never before it. */
export class DeadlineTimer {
  private deadline = Infinity;
  private timer: NodeJS.Timeout | undefined;
  private isStopped = false;

  constructor(private readonly onExpire: () => void) {}

  /** `deadline` is on the `performance.now()` clock. */
  setAt(deadline: number): void {
    if (deadline >= this.deadline || this.isStopped) return;
    this.deadline = deadline;
    clearTimeout(this.timer);
    const delayMs = Math.max(0, Math.ceil(deadline - performance.now()));
    this.timer = setTimeout(() => this.checkDeadline(), Math.min(MAX_TIMEOUT_MS, delayMs));
  }

  setIn(ms: number): void {
    this.setAt(performance.now() + ms);
  }

  stop(): void {
    this.isStopped = true;
    clearTimeout(this.timer);
  }

  private checkDeadline(): void {
    const { deadline } = this;
    this.deadline = Infinity;
    if (performance.now() < deadline) this.setAt(deadline);
    else this.onExpire();
  }
}

/** Waits until `work` settles or `timeoutMs` has elapsed. A timeout is not an error. */
export async function waitAtMost(timeoutMs: number, work: Promise<unknown>): Promise<void> {
  const timeout = Promise.withResolvers<void>();
  const timer = new DeadlineTimer(timeout.resolve);
  timer.setIn(timeoutMs);
  try {
    await Promise.race([work, timeout.promise]);
  } finally {
    timer.stop();
  }
}
