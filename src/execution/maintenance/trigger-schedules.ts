import { getLatestOccurrence, getNextOccurrence } from '../../core/cron.js';
import { describeError } from '../../core/error-text.js';
import { InvalidInputError } from '../../core/errors.js';
import type { NewTask } from '../../core/store/request.store.js';
import {
  SCHEDULE_KEY_PREFIX,
  type ScheduleDefinition,
  type ScheduleStore,
  type ScheduleTrigger,
} from '../../core/store/schedule.store.js';
import type { TaskMetadata } from '../../core/task-metadata.js';
import { TRIGGER_BATCH_SIZE } from '../tuning.js';

/** With `missed: 'skip'`, an occurrence that is later than this gets no task. */
const MISSED_AFTER_MS = 60_000;

/** Creates the tasks of one batch of due schedules, and sets their next occurrence. Returns how many it triggered. */
export async function triggerDueSchedules(store: ScheduleStore, declaredNames: string[]): Promise<number> {
  const { now, due } = await store.listDueSchedules({ declaredNames, limit: TRIGGER_BATCH_SIZE });
  // The schedules of many tenants usually share their times, and time zone arithmetic is slow.
  const cache = new Map<string, { occurrence: Date; nextAt: Date }>();
  const triggers: ScheduleTrigger[] = [];
  let firstError: Error | undefined;
  for (const schedule of due) {
    const { name, cron, timeZone, nextAt: expectedNextAt } = schedule;
    try {
      const { occurrence, nextAt } = cache.getOrInsertComputed(`${cron}\n${timeZone}\n${+expectedNextAt}`, () => {
        const latest = getLatestOccurrence(schedule, expectedNextAt, now);
        return { occurrence: latest, nextAt: getNextOccurrence(schedule, latest) };
      });
      const isSkipped = schedule.missed === 'skip' && now.getTime() - occurrence.getTime() > MISSED_AFTER_MS;
      const task = isSkipped ? undefined : createOccurrenceTask(schedule, occurrence);
      triggers.push({ name, expectedNextAt, nextAt, task });
    } catch (error) {
      // A process with newer time zone data may have saved this schedule. The others must still be triggered.
      firstError ??= new InvalidInputError(`schedule "${name}"`, `cannot fire: ${describeError(error).error}`);
    }
  }
  const triggeredCount = triggers.length === 0 ? 0 : await store.triggerSchedules(triggers);
  if (firstError) throw firstError;
  return triggeredCount;
}

export function createOccurrenceTask(schedule: ScheduleDefinition, occurrence: Date): NewTask {
  const { name, type, payload, priority, group } = schedule;
  const context = JSON.stringify({ slot: occurrence.getTime() } satisfies TaskMetadata);
  const key = SCHEDULE_KEY_PREFIX + name;
  return { type, payload, priority, group: group ?? undefined, runAt: occurrence, key, context };
}
