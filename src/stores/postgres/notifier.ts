import { randomBytes } from 'node:crypto';
import { Notifier, type QueueNotification } from '../../core/notifier.js';
import type { StoreSettings } from '../../core/store/task.store.js';
import { PREPARE } from './driver/prepared-statements.js';
import type { SqlExecutor } from './driver/sql-executor.js';

export interface PostgresNotification extends QueueNotification {
  /** No task that became ready has a lower id. Claim cursors rewind to this id, or to the start if it is absent. */
  minTaskId?: number;
}

const MIN_INTERVAL_MS = 2;
/** PostgreSQL limits a notification's payload to 8,000 bytes. */
const MAX_JSON_BYTES = 7_900;

/**
 * Sends notifications with NOTIFY. That takes a global lock until its commit is flushed, so it is sent from the engine's
 * pool after the write, and never in the caller's transaction. The payload is `minTaskId` or `-`, a space, and the other
 * fields as JSON. Adjacent releases read each other's payloads, so the format must stay compatible.
 */
export class PostgresNotifier extends Notifier<PostgresNotification> {
  readonly channel: string;
  /** Identifies this store's notifications, which it has delivered already when the server echoes them. */
  private readonly origin: string;
  private readonly isEnabled: boolean;
  private lastPublishedAt = -Infinity;

  constructor(executor: SqlExecutor, { schema, notify }: StoreSettings) {
    const channel = `task_queue:${schema}`;
    const origin = randomBytes(6).toString('hex');
    const send = ({ minTaskId, ...fields }: PostgresNotification): Promise<unknown> =>
      executor.queryRows(`SELECT pg_notify($1, $2) ${PREPARE}`, [
        channel,
        `${minTaskId ?? '-'} ${encodeFields(fields, origin)}`,
      ]);
    super(notify ? { minIntervalMs: MIN_INTERVAL_MS, send, mergeStoreFields: mergeMinTaskIds } : undefined);
    this.channel = channel;
    this.origin = origin;
    this.isEnabled = notify;
  }

  override deliver(notification: PostgresNotification): void {
    this.lastPublishedAt = performance.now();
    super.deliver(notification);
  }

  /**
   * Returns the JSON of a notification that an INSERT can send itself, which saves a round trip. Returns undefined
   * within `MIN_INTERVAL_MS` of the last notification, so that a stream of enqueues does not contend for the lock.
   */
  reserveInlineNotification(types: string[]): string | undefined {
    if (!this.isEnabled || performance.now() - this.lastPublishedAt < MIN_INTERVAL_MS) return undefined;
    this.lastPublishedAt = performance.now();
    return encodeFields({ types }, this.origin);
  }

  receive(payload: string): void {
    const notification = decodePayload(payload, this.origin);
    if (notification) super.deliver(notification);
  }
}

function mergeMinTaskIds(first: PostgresNotification, second: PostgresNotification): PostgresNotification {
  const minTaskId = Math.min(first.minTaskId ?? Infinity, second.minTaskId ?? Infinity);
  return { minTaskId: minTaskId === Infinity ? undefined : minTaskId };
}

function encodeFields(fields: QueueNotification, origin: string): string {
  const json = JSON.stringify({ ...fields, origin });
  return Buffer.byteLength(json) <= MAX_JSON_BYTES ? json : encodeFields({ missed: true }, origin);
}

function decodePayload(payload: string, ownOrigin: string): PostgresNotification | undefined {
  try {
    const spaceIndex = payload.indexOf(' ');
    const fields = JSON.parse(payload.slice(spaceIndex + 1)) as QueueNotification & { origin: string };
    if (fields.origin === ownOrigin) return undefined;
    const { types = [], dueInMs, revoked, missed } = fields;
    const minTaskId = Number(payload.slice(0, spaceIndex)) || undefined;
    return { types: [...types], minTaskId, dueInMs, revoked, missed };
  } catch {
    // Any other NOTIFY on the channel, such as one from the app's own SQL, makes the worker poll.
    return { missed: true };
  }
}
