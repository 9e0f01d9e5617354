import { type Duration, parseDuration } from './validation/duration.js';

/** Throw this from a handler to move the task to ERROR immediately, even if it has retries left. */
export class NonRetryableError extends Error {
  override name: string = 'NonRetryableError';
}

/** Throw this from a handler to fail the attempt. If a retry is left, it runs after `delay` instead of the backoff. */
export class RetryAfterError extends Error {
  override name: string = 'RetryAfterError';
  readonly delayMs: number;

  constructor(delay: Duration, message?: string, options?: ErrorOptions) {
    super(message ?? `Retry after ${typeof delay === 'number' ? `${delay} ms` : delay}`, options);
    this.delayMs = parseDuration(delay, 'RetryAfterError duration');
  }
}

/** The error that `task.snooze()` returns for the handler to throw. */
export class Snooze extends Error {
  override name: string = 'Snooze';
  readonly delayMs: number;

  constructor(delay: Duration) {
    super('The task was snoozed');
    this.delayMs = parseDuration(delay, 'snooze duration');
  }
}
