import { Logger } from '@nestjs/common';
import { describeError } from '../core/error-text.js';
import type { EventBus, TaskEvent } from '../core/events.js';

const MAX_LINES_PER_SECOND = 20;
const MAX_QUOTED_LENGTH = 300;

/** Writes all of the queue's log lines. They contain no payloads, and user text is quoted to prevent log injection. */
export function logEvents(events: EventBus): void {
  const logger = new Logger('TaskQueue');
  const log = createRateLimitedLogger(logger);
  const formatTask = ({ id, type }: TaskEvent): string => `Task ${id} (${quoteText(type)})`;

  events.on('retrying', (event) =>
    log(
      'warn',
      `${formatTask(event)} failed attempt ${event.attempt}, and runs again in ${event.delayMs} ms: ${quoteText(event.errorMessage)}`,
    ),
  );
  events.on('failed', (event) => log('error', `${formatTask(event)} ended in ERROR: ${quoteText(event.errorMessage)}`));
  events.on('rescued', (event) =>
    log('warn', `${formatTask(event)} was rescued from worker ${event.worker}, whose lease expired`),
  );
  events.on('callbackError', ({ source, error }) =>
    log('error', `${source} threw: ${quoteText(describeError(error).error)}`),
  );
  events.on('outage', ({ error }) =>
    logger.error(`The store is failing; retrying until it is back: ${quoteText(describeError(error).error)}`),
  );
  events.on('recovered', ({ downMs }) => logger.log(`The store is back after ${(downMs / 1000).toFixed(1)} s`));
}

function quoteText(text: string): string {
  return JSON.stringify(text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text);
}

/** Limits the log rate, because a backlog in which every task fails would write thousands of lines a second. */
function createRateLimitedLogger(logger: Logger): (level: 'warn' | 'error', line: string) => void {
  let lineCount = 0;
  const resetWindow = (): void => {
    if (lineCount > MAX_LINES_PER_SECOND)
      logger.warn(`${lineCount - MAX_LINES_PER_SECOND} task log lines were suppressed in the last second`);
    lineCount = 0;
  };
  return (level, line) => {
    if (lineCount++ === 0) setTimeout(resetWindow, 1_000).unref();
    if (lineCount <= MAX_LINES_PER_SECOND) logger[level](line);
  };
}
