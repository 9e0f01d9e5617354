import { TaskQueueError } from '../core/errors.js';
import type { Enqueued } from '../core/store/request.store.js';
import { DECLARED_PREFIX, SCHEDULE_KEY_PREFIX, type ScheduleRecord } from '../core/store/schedule.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { ScheduleInfo, SchedulePage } from './admin.types.js';
import { encodeCursor } from './task-pagination.js';
import { getLiveWorkers } from '../stats/workers.js';

export async function listSchedules(store: TaskStore, limit: number, after?: string): Promise<SchedulePage> {
  const records = await store.admin.listSchedules({ after, limit: limit + 1 });
  const schedules = await toScheduleInfos(store, records.slice(0, limit));
  return { schedules, cursor: records.length > limit ? encodeCursor(schedules.at(-1)!.name) : null };
}

export async function getSchedule(store: TaskStore, name: string): Promise<ScheduleRecord> {
  const [record] = await store.admin.listSchedules({ name, limit: 1 });
  if (record) return record;
  throw new TaskQueueError(
    'SCHEDULE_NOT_FOUND',
    `There is no schedule ${JSON.stringify(name)}. The name of a handler's schedule is "${DECLARED_PREFIX}" followed by its task type.`,
  );
}

export async function toScheduleInfos(store: TaskStore, records: ScheduleRecord[]): Promise<ScheduleInfo[]> {
  const liveWorkers = await getLiveWorkers(store);
  const lastTasks = await store.admin.getSummaries(records.flatMap(({ lastTaskId }) => lastTaskId ?? []));
  const statusById = new Map<string | null, ScheduleInfo['lastStatus']>(
    lastTasks.map(({ id, status }) => [id, status]),
  );
  return records.map(({ name, type, cron, timeZone, missed, paused, nextAt, lastAt, lastTaskId }) => {
    const source = name.startsWith(DECLARED_PREFIX) ? 'handler' : 'runtime';
    const active = (liveWorkers.handlers.get(type) ?? []).some(({ schedule }) => source === 'runtime' || schedule);
    const lastStatus = statusById.get(lastTaskId) ?? null;
    return { name, type, cron, timeZone, missed, paused, source, active, nextAt, lastAt, lastTaskId, lastStatus };
  });
}

/** Enqueues a task with the schedule's key, so that it cannot overlap with the task of an occurrence. */
export async function runSchedule(store: TaskStore, name: string): Promise<Enqueued> {
  const { type, payload, priority, group } = await getSchedule(store, name);
  const task = { type, payload, priority, group: group ?? undefined, key: SCHEDULE_KEY_PREFIX + name };
  const enqueued = (await store.requests.insert([task]))[0]!;
  if (enqueued.created) return enqueued;
  throw new TaskQueueError(
    'WRONG_STATE',
    `The schedule ${JSON.stringify(name)} cannot run again before its task ${enqueued.id} has finished.`,
  );
}
