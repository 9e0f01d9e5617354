import { setTimeout as sleep } from 'node:timers/promises';
import type { FindCursor } from 'mongodb';
import { noop } from '../../core/noop.js';
import { type NotificationTransport, Notifier, type QueueNotification } from '../../core/notifier.js';
import { createId } from './create-id.js';
import type { Database } from './database.js';
import type { NotificationDocument } from './documents.js';
import { withTimeout } from './errors.js';

const REOPEN_DELAY_MS = 500;
const CLOSE_TIMEOUT_MS = 500;
/** A notification with more types is sent as `missed`, so that it cannot fill the capped collection. */
const MAX_TYPE_COUNT = 500;
/** A listener occupies one connection of the app's pool. */
export const MIN_POOL_SIZE_TO_LISTEN = 3;

type Listener = (notification: QueueNotification) => void;

/**
 * Carries notifications between processes through a small capped collection, which each worker tails.
 * A change stream would make the server read the oplog entry of every write, once for each worker.
 */
export class NotificationChannel implements NotificationTransport<QueueNotification> {
  readonly minIntervalMs = 10;
  readonly notifier: Notifier;
  private readonly origin = createId();
  private readonly stopFunctions = new Set<() => Promise<void>>();

  constructor(private readonly db: Database) {
    this.notifier = new Notifier(db.settings.notify ? this : undefined);
  }

  get canTail(): boolean {
    return this.db.settings.notify && (this.db.client.options.maxPoolSize || Infinity) >= MIN_POOL_SIZE_TO_LISTEN;
  }

  /** A lost notification delays work by only one tick, so the insert does not wait for a majority. */
  async send(notification: QueueNotification, origin = this.origin): Promise<void> {
    const wake = JSON.stringify((notification.types?.length ?? 0) > MAX_TYPE_COUNT ? { missed: true } : notification);
    const document = { _id: createId(), at: this.db.createTimestamp(0, 0), origin, wake };
    await this.db.notifications.insertOne(document, { ...this.db.shortTimeout, writeConcern: { w: 1 } });
  }

  listen(listener: Listener): () => Promise<void> {
    const controller = new AbortController();
    const unsubscribe = this.notifier.subscribe(listener);
    const tailing = this.canTail ? this.tailUntilAborted(listener, controller.signal) : Promise.resolve();
    const stop = async (): Promise<void> => {
      this.stopFunctions.delete(stop);
      unsubscribe();
      controller.abort();
      await withTimeout(CLOSE_TIMEOUT_MS, tailing).catch(noop);
    };
    this.stopFunctions.add(stop);
    return stop;
  }

  /** Sends the buffered notifications and stops all listeners. */
  async close(): Promise<void> {
    const flushing = withTimeout(CLOSE_TIMEOUT_MS, this.notifier.flush()).catch(noop);
    await Promise.all([flushing, ...[...this.stopFunctions].map((stop) => stop())]);
  }

  /** Sends a notification as if from another process, and rejects unless a tailing cursor receives one. */
  async verifyDelivery(): Promise<void> {
    const cursor = await this.openCursor();
    try {
      await cursor.next();
      await this.send({}, createId());
      if (!(await withTimeout(this.db.timeoutMs, cursor.next()))) throw new Error('The server closed the cursor.');
    } finally {
      void cursor.close().catch(noop);
    }
  }

  /** The cursor first returns the newest document, which proves that it is open, and then those of other processes. */
  private async openCursor(): Promise<FindCursor<NotificationDocument>> {
    const { notifications, shortTimeout, timeoutMs } = this.db;
    const newest = await notifications.findOne({}, { ...shortTimeout, sort: { $natural: -1 } });
    // An empty collection cannot be tailed.
    if (!newest) return this.send({}).then(() => this.openCursor());
    const filter = { $or: [{ _id: newest._id }, { at: { $gt: newest.at }, origin: { $ne: this.origin } }] };
    const tailOptions = { tailable: true, awaitData: true, maxAwaitTimeMS: Math.floor(timeoutMs / 2) };
    return notifications.find(filter, { ...shortTimeout, ...tailOptions, hint: { $natural: 1 } });
  }

  private async tailUntilAborted(listener: Listener, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      // The error is ignored because the tick keeps polling, and reports an outage if there is one.
      await this.tailCursor(listener, signal).catch(noop);
      await sleep(REOPEN_DELAY_MS, undefined, { signal, ref: false }).catch(noop);
    }
  }

  private async tailCursor(listener: Listener, signal: AbortSignal): Promise<void> {
    const cursor = await this.openCursor();
    let closing: Promise<void> | undefined;
    const closeCursor = (): Promise<void> => (closing ??= withTimeout(CLOSE_TIMEOUT_MS, cursor.close()).catch(noop));
    const onAbort = (): void => void closeCursor();
    signal.addEventListener('abort', onAbort);
    try {
      for (let isFirst = true; !cursor.closed && !signal.aborted; isFirst = false) {
        // The server responds within `maxAwaitTimeMS` even if it has no document, so a timeout means a dead socket.
        const document = await withTimeout(this.db.timeoutMs, cursor.tryNext());
        if (signal.aborted) break;
        // Notifications that were sent before the cursor opened are not delivered.
        if (isFirst) listener({ missed: true });
        else if (document) listener(JSON.parse(document.wake) as QueueNotification);
      }
    } finally {
      signal.removeEventListener('abort', onAbort);
      await closeCursor();
    }
  }
}
