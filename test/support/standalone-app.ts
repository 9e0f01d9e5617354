import { type INestApplicationContext, Module, type ModuleMetadata, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type TaskContext, TaskQueueModule, type TaskQueueOptions, type TransactionOptions } from 'nestjs-task-queue';

/** The application name that identifies a standalone app's connections on the server. */
export const APP_NAME = 'standalone-app';

interface Connection {
  imports: NonNullable<ModuleMetadata['imports']>;
  options: TaskQueueOptions;
  transaction<T>(nest: INestApplicationContext, work: (options: TransactionOptions) => Promise<T>): Promise<T>;
  close(): Promise<void>;
}

/** Boots a Nest app outside jest, on the store of `url`. It loads only that store's driver, which shortens its start. */
export async function bootStandalone(url: string, options: TaskQueueOptions, providers: Type[] = []) {
  const connection = await (url.startsWith('mongodb') ? connectMongo(url) : connectPostgres(url));

  @Module({})
  class ConnectionModule {
    onApplicationShutdown = () => connection.close();
  }
  @Module({
    imports: [...connection.imports, TaskQueueModule.forRoot({ ...connection.options, ...options }), ConnectionModule],
    providers,
  })
  class AppModule {}

  const nest = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
  return {
    nest,
    transaction: <T>(work: (options: TransactionOptions) => Promise<T>) => connection.transaction(nest, work),
  };
}

export type StandaloneApp = Awaited<ReturnType<typeof bootStandalone>>;

/** Appends to the ledger in the task's business transaction. */
export async function appendToLedger(url: string, task: Pick<TaskContext, 'manager' | 'session'>, entries: string[]) {
  if (url.startsWith('mongodb')) {
    const { session } = task;
    const { client } = session as unknown as { client: import('mongodb').MongoClient };
    const documents = entries.map((entry) => ({ n: Date.now(), entry }));
    await client.db().collection('ledger').insertMany(documents, { session });
  } else {
    await task.manager.query(`INSERT INTO ledger (entry) SELECT string_to_table($1, E'\\n')`, [entries.join('\n')]);
  }
}

async function connectPostgres(url: string): Promise<Connection> {
  const [{ TypeOrmModule }, { DataSource }] = await Promise.all([import('@nestjs/typeorm'), import('typeorm')]);
  return {
    imports: [TypeOrmModule.forRoot({ type: 'postgres', url, applicationName: APP_NAME, retryDelay: 200 })],
    options: {},
    transaction: (nest, work) => nest.get(DataSource).transaction((manager) => work({ manager })),
    close: async () => {},
  };
}

async function connectMongo(url: string): Promise<Connection> {
  const [{ MongoClient }, { mongoStore }] = await Promise.all([import('mongodb'), import('nestjs-task-queue/mongo')]);
  const client = await MongoClient.connect(url, { appName: APP_NAME });
  return {
    imports: [],
    options: { store: mongoStore({ client, db: client.db().databaseName }) },
    transaction: (_, work) =>
      client.withSession(async (session) => {
        session.startTransaction({ writeConcern: { w: 'majority' } });
        const result = await work({ session });
        await session.commitTransaction();
        return result;
      }),
    close: () => client.close(),
  };
}
