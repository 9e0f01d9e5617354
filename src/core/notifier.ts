import { noop } from './noop.js';

/**
 * Tells workers that something changed. A lost notification delays work by at most one tick.
 * The field names are sent between processes, which may run different releases, so they must not be renamed.
 */
export interface QueueNotification {
  /** These types have ready tasks. */
  types?: string[];
  /** A task or schedule is due in this many milliseconds. 0 is also sent for a new blocked task. */
  dueInMs?: number;
  /** A PROCESSING task was cancelled. */
  revoked?: boolean;
  /** Notifications may have been lost, so the receiver must poll. */
  missed?: boolean;
}

/** How a store sends a notification to other processes. */
export interface NotificationTransport<N> {
  /** The minimum time between two calls of `send`. */
  readonly minIntervalMs: number;
  send(notification: N): Promise<unknown>;
  /** Merges the fields that the store has added to `QueueNotification`. */
  mergeStoreFields?(first: N, second: N): Partial<N>;
}

/** After a send that merged this many notifications, the next one waits longer, so that workers claim larger batches. */
const BURST_SIZE = 4;
const BURST_INTERVAL_MS = 8;

/** Delivers notifications within this process at once, and coalesces those that go to other processes. */
export class Notifier<N extends QueueNotification = QueueNotification> {
  private readonly listeners = new Set<(notification: N) => void>();
  private unsent: N | undefined;
  private unsentCount = 0;
  private sending: Promise<void> | undefined;
  private nextSendAt = -Infinity;

  /** Without a `transport`, as with `notify: false`, notifications stay in this process. */
  constructor(private readonly transport: NotificationTransport<N> | undefined) {}

  /** Returns a function that removes the listener. */
  subscribe(listener: (notification: N) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Notifies every process. Call it only after the write that it announces has committed. */
  publish(notification: N): void {
    const { types, dueInMs, revoked, missed } = notification;
    if (!types?.length && dueInMs === undefined && !revoked && !missed) return;
    this.deliver(notification);
    const { transport, unsent } = this;
    if (!transport) return;
    this.unsent = unsent
      ? ({ ...mergeNotifications(unsent, notification), ...transport.mergeStoreFields?.(unsent, notification) } as N)
      : notification;
    this.unsentCount++;
    this.sending ??= this.sendUnsent(transport);
  }

  /** Notifies this process only. A store calls it for the notifications that it receives. */
  deliver(notification: N): void {
    for (const listener of this.listeners) listener(notification);
  }

  /** Resolves when every published notification has been sent. */
  async flush(): Promise<void> {
    await this.sending;
  }

  private async sendUnsent(transport: NotificationTransport<N>): Promise<void> {
    do {
      const waitMs = this.nextSendAt - performance.now();
      await (waitMs > 0 ? new Promise((resolve) => setTimeout(resolve, waitMs)) : Promise.resolve());
      const notification = this.unsent!;
      const intervalMs = Math.max(transport.minIntervalMs, this.unsentCount >= BURST_SIZE ? BURST_INTERVAL_MS : 0);
      this.unsent = undefined;
      this.unsentCount = 0;
      await transport.send(notification).catch(noop);
      this.nextSendAt = performance.now() + intervalMs;
    } while (this.unsent);
    this.sending = undefined;
  }
}

function mergeNotifications(first: QueueNotification, second: QueueNotification): QueueNotification {
  const dueInMs = Math.min(first.dueInMs ?? Infinity, second.dueInMs ?? Infinity);
  return {
    types: [...new Set([...(first.types ?? []), ...(second.types ?? [])])],
    dueInMs: dueInMs === Infinity ? undefined : dueInMs,
    revoked: first.revoked ?? second.revoked,
    missed: first.missed ?? second.missed,
  };
}
