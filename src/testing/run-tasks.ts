import type { INestApplicationContext } from '@nestjs/common';
import { InvalidInputError } from '../core/errors.js';
import type { TaskQueueEvents } from '../core/events.js';
import { type Duration, parseDuration } from '../core/validation/duration.js';
import { parseInstant } from '../core/validation/instant.js';
import { objectOf, parseTypes } from '../core/validation/parsers.js';
import { type RunDueOptions, TaskExecutionService } from '../execution/task-execution.service.js';
import { QueueRuntime } from '../core/queue-runtime.js';

export interface RunTasksOptions extends RunDueOptions {
  /** An alternative to `until`, relative to the current time of the database's clock. */
  within?: Duration;
}

const REPORTED_EVENTS = ['completed', 'failed', 'retrying', 'snoozed'] as const;

/** The events of one run, in the order in which they were emitted. `failed` lists the tasks that ended in ERROR. */
export type TaskReport = { [E in (typeof REPORTED_EVENTS)[number]]: Array<TaskQueueEvents[E]> };

const parseOptions = objectOf({ types: parseTypes, until: parseInstant, within: parseDuration });

/** Runs all tasks that become due, including retries and schedules, on the app's database and without sleeping. */
export async function runTasks(
  app: Pick<INestApplicationContext, 'get'>,
  options: RunTasksOptions = {},
): Promise<TaskReport> {
  const { within, ...runOptions } = parseOptions(options, '');
  if (within !== undefined) {
    if (runOptions.until) throw new InvalidInputError('within', 'cannot be combined with until. Set only one of them.');
    const store = await app.get(QueueRuntime).open();
    runOptions.until = new Date((await store.schedules.getTime()).getTime() + within);
  }

  const execution = app.get(TaskExecutionService);
  const report: TaskReport = { completed: [], failed: [], retrying: [], snoozed: [] };
  const unsubscribers = REPORTED_EVENTS.map((name) =>
    execution.on(name, (event) => (report[name] as unknown[]).push(event)),
  );
  try {
    await execution.runDue(runOptions);
    return report;
  } finally {
    for (const unsubscribe of unsubscribers) unsubscribe();
  }
}
