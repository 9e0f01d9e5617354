import { createQueue } from '../nest/create-queue.js';
import { TaskAdminService } from '../admin/task-admin.service.js';
import { describeError } from '../core/error-text.js';
import type { StoreFactory } from '../core/store/task.store.js';
import { QueueRuntime } from '../core/queue-runtime.js';
import type { TransactionOptions } from '../request/request-options.js';
import { TaskRequestService } from '../request/task-request.service.js';
import { findDatabaseUrl, type DatabaseOptions } from './database-url.js';
import { CliError, createUsageError, EXIT_CODES } from './cli-error.js';

export interface ConnectionOptions extends DatabaseOptions {
  schema?: string;
  db?: string;
}

interface Driver {
  store: StoreFactory;
  /** Runs `work` in a transaction. It is never retried, because its input may be a pipe. */
  transaction: <T>(work: (options: TransactionOptions) => Promise<T>) => Promise<T>;
  close: () => Promise<void>;
}

/** The queue's services, constructed without a Nest app. */
export interface Connection extends Omit<Driver, 'store'> {
  queue: QueueRuntime;
  requests: TaskRequestService;
  admin: TaskAdminService;
}

const CONNECT_TIMEOUT_MS = 10_000;
const APPLICATION_NAME = 'nestjs-task-queue CLI';

export async function connect(options: ConnectionOptions, migrate: boolean): Promise<Connection> {
  const { url, kind, source } = findDatabaseUrl(options);
  if (kind === 'postgres' && options.db !== undefined)
    throw createUsageError(`--db is for MongoDB. Name the database in ${source}.`);
  const driver = await (kind === 'postgres' ? connectPostgres(url) : connectMongo(url, options.db)).catch(
    (error: unknown) => {
      if (error instanceof CliError) throw error;
      throw new CliError(
        EXIT_CODES.database,
        `Cannot connect to the database in ${source}: ${describeError(error).error}`,
      );
    },
  );
  const { runtime: queue, handlers } = createQueue({
    getOptions: () => ({ schema: options.schema, store: driver.store, worker: false, migrate }),
  });
  const requests = new TaskRequestService(queue, handlers);
  return {
    queue,
    requests,
    admin: new TaskAdminService(queue, requests),
    transaction: driver.transaction,
    close: () => queue.close().finally(driver.close),
  };
}

/** Reports a missing driver as a usage error. Drivers are imported lazily, because an app installs only one. */
async function importDriver<T>(packages: string, importing: Promise<T>): Promise<T> {
  return importing.catch((error: NodeJS.ErrnoException) => {
    if (!error.code?.endsWith('MODULE_NOT_FOUND')) throw error;
    throw createUsageError(`This database needs its driver. Run "npm install ${packages}".`);
  });
}

async function connectPostgres(url: string): Promise<Driver> {
  const [{ DataSource }] = await importDriver('typeorm pg', Promise.all([import('typeorm'), import('pg')]));
  const { createTypeOrmStore } = await import('../adapters/typeorm/index.js');
  const dataSource = await new DataSource({
    type: 'postgres',
    url,
    nativeDriver: {},
    applicationName: APPLICATION_NAME,
    connectTimeoutMS: CONNECT_TIMEOUT_MS,
  }).initialize();
  return {
    store: (settings) => createTypeOrmStore(dataSource, settings),
    transaction: (work) => dataSource.transaction((manager) => work({ manager })),
    close: () => dataSource.destroy(),
  };
}

async function connectMongo(url: string, db: string | undefined): Promise<Driver> {
  // Without a database name, the driver would silently use "test".
  if (db === undefined && !/^[^/]+\/\/[^/]+\/[^?]/.test(url)) {
    throw createUsageError('The MongoDB URL names no database. Add --db with its name.');
  }
  const { MongoClient } = await importDriver('mongodb', import('mongodb'));
  const { mongoStore } = await import('../stores/mongo/index.js');
  const client = await MongoClient.connect(url, {
    appName: APPLICATION_NAME,
    serverSelectionTimeoutMS: CONNECT_TIMEOUT_MS,
  });
  return {
    store: mongoStore({ client, db: db ?? client.options.dbName }),
    // Ending the session aborts a transaction that is still open.
    transaction: (work) =>
      client.withSession(async (session) => {
        session.startTransaction({ readPreference: 'primary', writeConcern: { w: 'majority' } });
        const result = await work({ session });
        await session.commitTransaction();
        return result;
      }),
    close: () => client.close(),
  };
}
