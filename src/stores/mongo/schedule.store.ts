import { setTimeout as sleep } from 'node:timers/promises';
import type { AnyBulkWriteOperation, ClientSession, Document } from 'mongodb';
import { splitInHalves } from '../../core/lists.js';
import type { QueueNotification } from '../../core/notifier.js';
import {
  DECLARED_PREFIX,
  SCHEDULE_KEY_PREFIX,
  type ScheduleDefinition,
  type ScheduleRecord,
  type ScheduleStore,
  type ScheduleTrigger,
} from '../../core/store/schedule.store.js';
import type { StoreContext } from './context.js';
import type { OperationOptions } from './database.js';
import { type ScheduleDocument, UNFINISHED_STATES } from './documents.js';
import { ERROR_CODES, hasCode } from './errors.js';
import { matchTypes, toLiteral } from './expressions.js';
import { insertInStoreTransaction } from './requests/insert.js';
import { runAfterCommit } from './transaction/after-commit.js';

const CONFLICT_RETRY_DELAYS_MS = [20, 80, 300];

export function toSchedule({ _id, key: _key, declared: _declared, ...fields }: ScheduleDocument): ScheduleRecord {
  return { name: _id, ...fields };
}

export function matchDueSchedules(db: StoreContext, declaredNames: string[], now: unknown): Document {
  return {
    paused: false,
    ...matchTypes(db.settings.clock.offsetTypes),
    $expr: { $lte: ['$nextAt', now] },
    $or: [{ declared: false }, { _id: { $in: declaredNames } }],
  };
}

export class MongoScheduleStore implements ScheduleStore {
  constructor(private readonly db: StoreContext) {}

  async getTime(): Promise<Date> {
    return new Date(await this.db.clock.read());
  }

  async save(definition: ScheduleDefinition, nextAt: Date, session?: ClientSession): Promise<void> {
    const { name, type, cron, timeZone, payload, missed, priority, group } = definition;
    const derivedFields = { key: SCHEDULE_KEY_PREFIX + name, declared: name.startsWith(DECLARED_PREFIX) };
    const hasSameOccurrences = { $eq: [['$cron', '$timeZone'], toLiteral([cron, timeZone])] };
    const $mergeObjects = [
      { paused: false, lastAt: null, lastTaskId: null },
      '$$ROOT',
      toLiteral({ type, cron, timeZone, payload, missed, priority, group, ...derivedFields }),
      { nextAt: { $cond: [hasSameOccurrences, '$nextAt', nextAt] } },
    ];
    const options = { ...this.db.getRequestOptions(session), upsert: true };
    await this.db.schedules.updateOne({ _id: name }, [{ $replaceWith: { $mergeObjects } }], options);
    runAfterCommit(session, () => this.db.notifier.publish({ dueInMs: 0 }));
  }

  async remove(name: string, session?: ClientSession): Promise<boolean> {
    return (await this.db.schedules.deleteOne({ _id: name }, this.db.getRequestOptions(session))).deletedCount > 0;
  }

  async listDeclaredSchedules(): Promise<ScheduleRecord[]> {
    const filter = { _id: { $regex: `^${DECLARED_PREFIX}` } };
    return (await this.db.schedules.find(filter, this.db.shortTimeout).toArray()).map(toSchedule);
  }

  async listDueSchedules(request: { declaredNames: string[]; limit: number }) {
    const { db } = this;
    const now = new Date((await db.clock.read()) + db.settings.clock.offsetMs);
    const joinByKey = { from: db.tasks.collectionName, localField: 'key', foreignField: 'key', as: 'tasks' };
    const pipeline = [
      { $match: matchDueSchedules(db, request.declaredNames, now) },
      { $sort: { nextAt: 1 } },
      { $lookup: { ...joinByKey, pipeline: [{ $match: { slot: { $exists: true } } }, { $project: { state: 1 } }] } },
      { $match: { 'tasks.state': { $nin: UNFINISHED_STATES } } },
      { $limit: request.limit },
      { $unset: 'tasks' },
    ];
    const options = { ...db.shortTimeout, hint: 'next', batchSize: request.limit + 1 };
    return { now, due: (await db.schedules.aggregate<ScheduleDocument>(pipeline, options).toArray()).map(toSchedule) };
  }

  /**
   * A write conflict usually comes from another instance that triggers the same schedules, and ends quickly. One that
   * outlasts `retryDelaysMs` comes from an app's transaction, so the list is bisected to find the unlocked schedules.
   */
  async triggerSchedules(triggers: ScheduleTrigger[], retryDelaysMs = CONFLICT_RETRY_DELAYS_MS): Promise<number> {
    if (triggers.length === 0) return 0;
    try {
      const { count, notification } = await this.db.sessions.runAtomically((options) =>
        this.applyTriggers(triggers, options),
      );
      this.db.notifier.publish(notification);
      return count;
    } catch (error) {
      if (!hasCode(error, ERROR_CODES.writeConflict)) throw error;
      if (triggers.length === 1) return 0;
      const [delayMs, ...laterDelaysMs] = retryDelaysMs;
      if (delayMs !== undefined) return sleep(delayMs).then(() => this.triggerSchedules(triggers, laterDelaysMs));
      const [firstHalf, secondHalf] = splitInHalves(triggers);
      return (await this.triggerSchedules(firstHalf, [])) + (await this.triggerSchedules(secondHalf, []));
    }
  }

  private async applyTriggers(
    triggers: ScheduleTrigger[],
    options: OperationOptions,
  ): Promise<{ count: number; notification: QueueNotification }> {
    const advanced = await (options.session
      ? this.advanceInBulk(triggers, options)
      : this.advanceEach(triggers, options));
    const triggersWithTask = advanced.filter(({ task }) => task);
    if (triggersWithTask.length === 0) return { count: advanced.length, notification: {} };
    const tasks = triggersWithTask.map(({ task }) => task!);
    const { results, notification } = await insertInStoreTransaction(this.db, tasks, options);
    const writes = triggersWithTask.flatMap(({ name, task, expectedNextAt }, index) => {
      const { id, created } = results[index]!;
      const update = { $set: { lastAt: task!.runAt ?? expectedNextAt, lastTaskId: id } };
      return created ? [{ updateOne: { filter: { _id: name }, update } }] : [];
    });
    if (writes.length > 0) await this.db.schedules.bulkWrite(writes, options);
    return { count: advanced.length, notification };
  }

  /** In a transaction, the read shows which writes will match, because any concurrent change is a write conflict. */
  private async advanceInBulk(triggers: ScheduleTrigger[], options: OperationOptions): Promise<ScheduleTrigger[]> {
    const { schedules } = this.db;
    const filter = { _id: { $in: triggers.map(({ name }) => name) }, paused: false };
    const documents = await schedules.find(filter, { ...options, projection: { nextAt: 1 }, hint: '_id_' }).toArray();
    const nextAtByName = new Map(documents.map(({ _id, nextAt }) => [_id, nextAt.getTime()]));
    // A matched entry is deleted so that a schedule that is listed twice is triggered once.
    const matching = triggers.filter(
      ({ name, expectedNextAt }) => nextAtByName.get(name) === expectedNextAt.getTime() && nextAtByName.delete(name),
    );
    if (matching.length > 0) await schedules.bulkWrite(matching.map(toAdvanceWrite), options);
    return matching;
  }

  private async advanceEach(triggers: ScheduleTrigger[], options: OperationOptions): Promise<ScheduleTrigger[]> {
    const advanced: ScheduleTrigger[] = [];
    for (const trigger of triggers) {
      const { matchedCount } = await this.db.schedules.bulkWrite([toAdvanceWrite(trigger)], options);
      if (matchedCount > 0) advanced.push(trigger);
    }
    return advanced;
  }
}

function toAdvanceWrite({ name, expectedNextAt, nextAt }: ScheduleTrigger): AnyBulkWriteOperation<ScheduleDocument> {
  return { updateOne: { filter: { _id: name, nextAt: expectedNextAt, paused: false }, update: { $set: { nextAt } } } };
}
