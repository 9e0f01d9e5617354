import type { NewTask, Transaction } from './request.store.js';

/** The name of a schedule that a handler declares is this prefix and the handler's type. */
export const DECLARED_PREFIX = '@';

/** The key of a schedule's tasks is this prefix and the schedule's name, so that two of them never overlap. */
export const SCHEDULE_KEY_PREFIX = '@schedule:';

export interface ScheduleDefinition {
  name: string;
  type: string;
  cron: string;
  timeZone: string;
  payload: string;
  missed: 'once' | 'skip';
  priority: number;
  group: string | null;
}

export interface ScheduleRecord extends ScheduleDefinition {
  paused: boolean;
  nextAt: Date;
  /** The last occurrence for which a task was created. */
  lastAt: Date | null;
  lastTaskId: string | null;
}

export interface ScheduleTrigger {
  name: string;
  expectedNextAt: Date;
  nextAt: Date;
  /** Absent if the occurrence is skipped. Its `runAt` is the occurrence. */
  task?: NewTask;
}

export interface ScheduleStore {
  /** Reads the database's clock. */
  getTime(transaction?: Transaction): Promise<Date>;

  /** Creates or replaces a schedule. An existing one keeps `paused`, and `nextAt` if its cron and zone are unchanged. */
  save(definition: ScheduleDefinition, nextAt: Date, transaction?: Transaction): Promise<void>;

  /** Returns whether the schedule existed. */
  remove(name: string, transaction?: Transaction): Promise<boolean>;

  /** Lists the schedules whose name begins with `DECLARED_PREFIX`. */
  listDeclaredSchedules(): Promise<ScheduleRecord[]>;

  /**
   * Lists the schedules that are due by the `QueueClock`, are not paused and have no unfinished task. A declared
   * schedule is listed only if it is in `declaredNames`. `now` includes the clock's offset.
   */
  listDueSchedules(request: { declaredNames: string[]; limit: number }): Promise<{ now: Date; due: ScheduleRecord[] }>;

  /**
   * For each trigger whose schedule still has `expectedNextAt`, atomically sets `nextAt` and inserts the task.
   * Returns the number of schedules that it updated.
   */
  triggerSchedules(triggers: ScheduleTrigger[]): Promise<number>;
}
