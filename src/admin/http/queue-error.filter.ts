import { Catch, Logger, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { InvalidInputError, TaskQueueError, type TaskQueueErrorCode } from '../../core/errors.js';
import type { AdminErrorBody } from '../admin.types.js';

const STATUS_BY_CODE: Partial<Record<TaskQueueErrorCode, number>> = {
  INVALID_INPUT: 400,
  TASK_NOT_FOUND: 404,
  SCHEDULE_NOT_FOUND: 404,
  WRONG_STATE: 409,
  STORE_TIMEOUT: 503,
  QUEUE_CLOSED: 503,
};

/** Converts a `TaskQueueError` to a response. The app's filters handle all other errors. */
@Catch(TaskQueueError)
export class QueueErrorFilter implements ExceptionFilter {
  constructor(private readonly host: HttpAdapterHost) {}

  catch(error: TaskQueueError, context: ArgumentsHost): void {
    const statusCode = STATUS_BY_CODE[error.code] ?? 500;
    if (statusCode >= 500) new Logger('TaskQueueAdmin').error(error.message);
    const field = error instanceof InvalidInputError ? error.field : undefined;
    const body: AdminErrorBody = { statusCode, code: error.code, message: error.message, field };
    this.host.httpAdapter.reply(context.switchToHttp().getResponse(), body, statusCode);
  }
}
