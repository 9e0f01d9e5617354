import { AsyncLocalStorage } from 'node:async_hooks';
import { QueueClock } from './clock.js';
import { createDetachedRunner, type DetachedRunner } from './detached.js';
import { createQueueClosedError } from './errors.js';
import { EventBus } from './events.js';
import { noop } from './noop.js';
import type { QueueSettings } from './settings.js';
import type { RunningTask } from './store/task-transaction.js';
import type { StoreFactory, StoreInfo, TaskStore } from './store/task.store.js';

/** What the services of one app share: the settings, the store, the clock and the events. */
export class QueueRuntime {
  readonly events = new EventBus();
  readonly clock = new QueueClock();
  /** Holds the attempt in whose async context the calling code runs. */
  readonly attemptStorage = new AsyncLocalStorage<RunningTask | undefined>();
  /** Runs work outside the caller's async context. */
  readonly runDetached: DetachedRunner = createDetachedRunner();
  /** Set once `open` has resolved, so that hot paths need not await it. */
  opened: { store: TaskStore; info: StoreInfo } | undefined;

  private opening: Promise<TaskStore> | undefined;
  private isClosed = false;
  private readonly closeHooks: Array<() => unknown> = [];

  /** Both functions are called on first use, because the app's providers may not exist yet. */
  constructor(
    private readonly getSettings: () => QueueSettings,
    private readonly createStore: StoreFactory,
  ) {}

  get settings(): QueueSettings {
    return this.getSettings();
  }

  /** Connects and migrates on the first call. The app's own lifecycle hooks may call it before the module's do. */
  open(): Promise<TaskStore> {
    if (this.isClosed) return Promise.reject(createQueueClosedError());
    return (this.opening ??= this.runDetached(() => this.openStore()));
  }

  /** Registers a hook that `close` awaits while the store is still open. */
  beforeClose(hook: () => unknown): void {
    this.closeHooks.push(hook);
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    for (const hook of this.closeHooks) await hook();
    this.isClosed = true;
    const store = await this.opening?.catch(noop);
    this.opened = undefined;
    await store?.close();
  }

  private async openStore(): Promise<TaskStore> {
    let store: TaskStore | undefined;
    try {
      const { schema, notify, leaseMs, maxConnections, migrate } = this.settings;
      const { clock, attemptStorage } = this;
      store = this.createStore({ schema, notify, leaseMs, maxConnections, clock, attemptStorage });
      this.opened = { store, info: await store.open({ migrate }) };
      return store;
    } catch (error) {
      this.opening = undefined;
      await store?.close();
      throw error;
    }
  }
}
