export type TaskQueueErrorCode =
  | 'INVALID_INPUT'
  | 'INVALID_CONFIGURATION'
  | 'SCHEMA_MISMATCH'
  | 'TASK_NOT_FOUND'
  | 'SCHEDULE_NOT_FOUND'
  | 'WRONG_STATE'
  | 'WAIT_TIMEOUT'
  | 'TASK_TIMEOUT'
  | 'ATTEMPT_ENDED'
  | 'TRANSACTION_MISUSE'
  | 'TRANSACTION_ABORTED'
  | 'STORE_TIMEOUT'
  | 'QUEUE_CLOSED';

/** The base class of the errors that the queue throws. `code` is stable across releases, and `message` is not. */
export class TaskQueueError extends Error {
  override name: string = 'TaskQueueError';

  constructor(
    readonly code: TaskQueueErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** An argument, option or payload was rejected. Nothing was stored. */
export class InvalidInputError extends TaskQueueError {
  override name: string = 'InvalidInputError';

  constructor(
    /** The path to the invalid value, such as `payload.items[2].price`. */
    readonly field: string,
    readonly problem: string,
  ) {
    super('INVALID_INPUT', `${field} ${problem}`);
  }

  /** Returns a copy whose `field` is prefixed with the path `parent`. */
  withParentField(parent: string): InvalidInputError {
    return new InvalidInputError(`${parent}.${this.field}`, this.problem);
  }
}

export class UnknownDependencyError extends InvalidInputError {
  constructor(readonly id: string) {
    super('after', `contains unknown task id ${JSON.stringify(id)}. Expected an id returned by enqueue().`);
  }
}

export function createTaskNotFoundError(id: string): TaskQueueError {
  return new TaskQueueError(
    'TASK_NOT_FOUND',
    `There is no task ${JSON.stringify(id)}. It was pruned or deleted, or the transaction that enqueued it has not committed.`,
  );
}

export function createAttemptEndedError(): TaskQueueError {
  return new TaskQueueError(
    'ATTEMPT_ENDED',
    'This attempt has ended, so its transaction is closed. Await all database work in the handler, check task.signal, and move later work to task.afterCommit().',
  );
}

export function createQueueClosedError(): TaskQueueError {
  return new TaskQueueError('QUEUE_CLOSED', 'The task queue is closed because the application has shut down.');
}
