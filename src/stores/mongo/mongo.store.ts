import { TaskQueueError } from '../../core/errors.js';
import type { StoreInfo, StoreSettings, TaskStore } from '../../core/store/task.store.js';
import { createAdminStore } from './admin/admin.store.js';
import type { ClientSource } from './client-source.js';
import { StoreContext } from './context.js';
import { DB_OPTIONS } from './database.js';
import { STANDALONE_MESSAGE } from './errors.js';
import { createMaintenanceStore } from './maintenance/maintenance.store.js';
import { migrate } from './migrate.js';
import { createRequestStore } from './requests/request.store.js';
import { MongoScheduleStore } from './schedule.store.js';
import { createWorkerStore } from './worker/worker.store.js';

/** The wire version of MongoDB 7.0. */
const MIN_WIRE_VERSION = 21;

/** `open` creates the parts of the store, because a Mongoose connection has no client until it has connected. */
export class MongoStore implements TaskStore {
  readonly transactionOptionName = 'session';
  requests!: TaskStore['requests'];
  worker!: TaskStore['worker'];
  maintenance!: TaskStore['maintenance'];
  schedules!: TaskStore['schedules'];
  admin!: TaskStore['admin'];
  notifier!: TaskStore['notifier'];
  private context: StoreContext | undefined;

  constructor(
    private readonly source: ClientSource,
    private readonly settings: StoreSettings,
  ) {}

  async open(options: { migrate: boolean }): Promise<StoreInfo> {
    const { client, dbName } = await this.source.connect();
    const database = client.db(dbName, DB_OPTIONS);
    const hello = await database.command({ hello: 1 }, { readPreference: 'primary' });
    if (hello.maxWireVersion < MIN_WIRE_VERSION) {
      throw new TaskQueueError(
        'INVALID_CONFIGURATION',
        `The task queue needs MongoDB 7.0 or later (wire version ${MIN_WIRE_VERSION}), but the server has wire version ${hello.maxWireVersion}. Upgrade the server.`,
      );
    }
    const supportsTransactions = hello.setName !== undefined || hello.msg === 'isdbgrid';
    const installation = await migrate(database, this.settings.schema, options.migrate);

    const db = (this.context ??= new StoreContext(client, database, this.settings, installation, supportsTransactions));
    this.requests ??= createRequestStore(db, this.source);
    this.worker ??= createWorkerStore(db);
    this.maintenance ??= createMaintenanceStore(db);
    this.schedules ??= new MongoScheduleStore(db);
    this.admin ??= createAdminStore(db);
    this.notifier = db.notifier;
    return {
      installation: installation.id,
      ...(!supportsTransactions && { transactionsUnavailable: STANDALONE_MESSAGE }),
    };
  }

  async close(): Promise<void> {
    await this.context?.channel.close();
  }
}
