import {
  DECLARED_PREFIX,
  type ScheduleDefinition,
  type ScheduleRecord,
  type ScheduleStore,
  type ScheduleTrigger,
} from '../../core/store/schedule.store.js';
import { queryJson, queryObjects } from './driver/sql-executor.js';
import { VERSION } from './sql/fragments.js';
import {
  type CallerTransaction,
  getReadExecutor,
  queryAndNotify,
  runAfterCommit,
  type StoreContext,
} from './store-context.js';
import { toDate, toNewTaskRow } from './task-rows.js';

export const SCHEDULE_COLUMNS = `name, type, cron, time_zone AS "timeZone", payload, missed, priority, group_key AS "group",
  paused, next_at AS "nextAt", last_at AS "lastAt", last_task_id::text AS "lastTaskId"`;

export type ScheduleRow = Omit<ScheduleRecord, 'nextAt' | 'lastAt'> & { nextAt: string; lastAt: string | null };

export function toSchedule(row: ScheduleRow): ScheduleRecord {
  return { ...row, nextAt: new Date(row.nextAt), lastAt: toDate(row.lastAt) };
}

export class PostgresScheduleStore implements ScheduleStore {
  /**
   * The last schedule of the previous page, if that was full. A schedule whose task is unfinished stays due, so without
   * a cursor every page would scan it again.
   */
  private cursor: ScheduleRow | undefined;

  constructor(private readonly db: StoreContext) {}

  async getTime(transaction?: CallerTransaction): Promise<Date> {
    const executor = getReadExecutor(this.db, transaction);
    return new Date(await queryJson<string>(executor, 'SELECT to_json(clock_timestamp())'));
  }

  async save(definition: ScheduleDefinition, nextAt: Date, transaction?: CallerTransaction): Promise<void> {
    const { name, type, cron, timeZone, payload, missed, priority, group } = definition;
    await (transaction ?? this.db.longTimeout).queryRows(
      `INSERT INTO ${this.db.quotedSchema}.schedule AS stored (name, type, cron, time_zone, payload, missed, priority, group_key, next_at)
      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
      ON CONFLICT (name) DO UPDATE SET type = $2, cron = $3, time_zone = $4, payload = $5, missed = $6, priority = $7,
        group_key = $8, next_at = CASE WHEN (stored.cron, stored.time_zone) = ($3, $4) THEN stored.next_at ELSE $9 END`,
      [name, type, cron, timeZone, payload, missed, priority, group, nextAt.toISOString()],
    );
    runAfterCommit(transaction, () => this.db.notifier.publish({ dueInMs: 0 }));
  }

  async remove(name: string, transaction?: CallerTransaction): Promise<boolean> {
    const text = `DELETE FROM ${this.db.quotedSchema}.schedule WHERE name = $1 RETURNING 1`;
    const rows = await (transaction ?? this.db.longTimeout).queryRows(text, [name]);
    return rows.length > 0;
  }

  async listDeclaredSchedules(): Promise<ScheduleRecord[]> {
    const select = `SELECT ${SCHEDULE_COLUMNS} FROM ${this.db.quotedSchema}.schedule WHERE name LIKE '${DECLARED_PREFIX}%'`;
    return (await queryObjects<ScheduleRow>(this.db.pool, select)).map(toSchedule);
  }

  async listDueSchedules(request: {
    declaredNames: string[];
    limit: number;
  }): Promise<{ now: Date; due: ScheduleRecord[] }> {
    const { cursor } = this;
    const asOf = `now() + $2 * interval '1 millisecond'`;
    const { now, due } = await queryJson<{ now: string; due: ScheduleRow[] | null }>(
      this.db.pool,
      `SELECT json_build_object('now', ${asOf}, 'due', json_agg(due)) FROM (
        SELECT ${SCHEDULE_COLUMNS} FROM ${this.db.quotedSchema}.list_due_schedules_${VERSION}($1, ${asOf}, $4, $3, $5, $6)) due`,
      [
        request.declaredNames,
        this.db.clock.offsetMs,
        request.limit,
        this.db.clock.offsetTypes,
        cursor?.nextAt ?? '-infinity',
        cursor?.name ?? '',
      ],
    );
    this.cursor = due?.[request.limit - 1];
    if (cursor && !due) return this.listDueSchedules(request);
    return { now: new Date(now), due: (due ?? []).map(toSchedule) };
  }

  async triggerSchedules(triggers: ScheduleTrigger[]): Promise<number> {
    const rows = triggers.map(({ task, ...trigger }) => ({ ...trigger, task: task && toNewTaskRow(task) }));
    const text = `SELECT ${this.db.quotedSchema}.trigger_schedules_${VERSION}($1)`;
    const { updatedCount } = await queryAndNotify<{ updatedCount: number }>(this.db, text, [JSON.stringify(rows)]);
    return updatedCount;
  }
}
