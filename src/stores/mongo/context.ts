import type { Document } from 'mongodb';
import { Database } from './database.js';
import type { TaskDocument } from './documents.js';
import { LOCK_UPDATE } from './expressions.js';
import { NotificationChannel } from './notification-channel.js';
import { SkipLockedWriter } from './skip-locked.js';
import { toNotification } from './task-mapping.js';
import { TaggedSessions } from './transaction/tagged-sessions.js';

/** The first argument of every operation: the `Database`, and the stateful services that are built on it. */
export class StoreContext extends Database {
  readonly channel: NotificationChannel = new NotificationChannel(this);
  readonly notifier = this.channel.notifier;
  readonly sessions: TaggedSessions = new TaggedSessions(this);
  readonly skipLocked: SkipLockedWriter<TaskDocument> = new SkipLockedWriter(this, this.tasks, (ids) => [
    { updateMany: { filter: { _id: { $in: ids } }, update: LOCK_UPDATE } },
  ]);

  /** Updates those of `ids` that match `filter` and are not locked. Returns the ids that were locked. */
  async updateUnlockedTasks(ids: string[], filter: Document, update: Document): Promise<string[]> {
    const { lockedIds } = await this.skipLocked.write(ids, (unlockedIds, options) =>
      this.tasks.updateMany({ _id: { $in: unlockedIds }, ...filter }, update, { ...options, hint: '_id_' }),
    );
    return lockedIds;
  }

  /** Publishes the notification for `tasks`, whose new `state` and `runAt` must be committed. */
  async notifyWorkers(tasks: TaskDocument[]): Promise<void> {
    this.notifier.publish(toNotification(tasks, await this.clock.estimate()));
  }
}
