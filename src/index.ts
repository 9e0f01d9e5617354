export type { Backoff } from './core/backoff.js';
export { InvalidInputError, TaskQueueError, type TaskQueueErrorCode } from './core/errors.js';
export type { TaskEvent, TaskFailureEvent, TaskQueueEvents, TaskQueueListener } from './core/events.js';
export { NonRetryableError, RetryAfterError } from './core/handler-errors.js';
export type { Duration } from './core/validation/duration.js';
export type { Instant } from './core/validation/instant.js';
export type { ScheduleOptions } from './core/validation/schedule.js';
export type { Enqueued } from './core/store/request.store.js';
export type { Isolation } from './core/store/task-transaction.js';
export {
  type AttemptOutcome,
  type Task,
  type TaskAttempt,
  type TaskPayload,
  type TaskRef,
  type TaskResult,
  TaskStatus,
  type TaskType,
  type TaskTypes,
} from './core/task.js';
export { type RunDueOptions, TaskExecutionService } from './execution/task-execution.service.js';
export type { BatchHandlerOptions, HandlerDefaults, HandlerOptions, LimitScope } from './handlers/handler-options.js';
export type { BatchContext, TaskContext, TaskInfo } from './handlers/task-context.js';
export { TaskHandler } from './handlers/task-handler.decorator.js';
export type {
  CancelTarget,
  EnqueueItem,
  EnqueueOptions,
  RefInput,
  RuntimeScheduleOptions,
  TaskOptions,
  TransactionOptions,
  WaitOptions,
} from './request/request-options.js';
export { TaskRequestService } from './request/task-request.service.js';
export { type TaskQueueAsyncOptions, TaskQueueModule } from './nest/task-queue.module.js';
export type { ContextCarrier, TaskQueueOptions } from './nest/task-queue.options.js';
