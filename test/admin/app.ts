import { afterEach, beforeAll, beforeEach, describe } from '@jest/globals';
import { Module, type INestApplication, type ModuleMetadata } from '@nestjs/common';
import { NestFactory, type AbstractHttpAdapter } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { TaskExecutionService, TaskHandler, TaskQueueModule, TaskRequestService } from 'nestjs-task-queue';
import {
  TaskAdminService,
  TaskQueueAdminModule,
  type TaskQueueAdminOptions,
  type TaskSummary,
} from 'nestjs-task-queue/admin';
import { describeWith, useMongo, usePostgres, type MongoDatabase, type PostgresDatabase } from '../support/index.ts';

export type Database = PostgresDatabase | MongoDatabase;
type Handler = (payload: any, task: any) => unknown;

export interface AppOptions extends Pick<ModuleMetadata, 'imports' | 'providers' | 'controllers'> {
  handlers?: Record<string, Handler | [options: object, handler: Handler]>;
  /** Default false, so that tasks run only in `runDue`. */
  worker?: boolean;
  queue?: object;
  /** Default: an empty schema. Pass that of an earlier app to start a second instance of it. */
  schema?: string;
  admin?: Partial<TaskQueueAdminOptions>;
  adapter?: AbstractHttpAdapter;
  configure?: (app: INestApplication) => unknown;
}

export function describeStores(name: string, body: (database: Database) => void) {
  describe(name, () => {
    describeWith('postgres', 'on PostgreSQL', () => body(usePostgres()));
    describeWith('mongo', 'on MongoDB', () => {
      const database = useMongo();
      useSharedMongoSchema(database);
      body(database);
    });
  });
}

/** Migrates once and restores the migrated documents before each test, because MongoDB is slow to create indexes. */
function useSharedMongoSchema(database: MongoDatabase) {
  const documentsByCollection = new Map<string, object[]>();
  beforeAll(async () => {
    await startApp(database);
    await closeApps();
    for (const collection of await database.db.collections()) {
      documentsByCollection.set(collection.collectionName, await collection.find().toArray());
    }
  });
  beforeEach(async () => {
    for (const [name, documents] of documentsByCollection) {
      await database.db.collection(name).deleteMany();
      if (documents.length > 0) await database.db.collection(name).insertMany(documents);
    }
  });
}

function createHandlersProvider(handlers: NonNullable<AppOptions['handlers']>) {
  class Handlers {}
  Object.entries(handlers).forEach(([type, entry], index) => {
    const [options, handler] = Array.isArray(entry) ? entry : [{}, entry];
    const descriptor = { value: (payload: unknown, task: unknown) => handler(payload, task) };
    Object.defineProperty(Handlers.prototype, `handler${index}`, descriptor);
    TaskHandler(type, options)(Handlers.prototype, `handler${index}`, descriptor);
  });
  return Handlers;
}

const runningApps: INestApplication[] = [];
let schemaCount = 0;

async function closeApps() {
  await Promise.all(runningApps.splice(0).map((app) => app.close()));
}

afterEach(closeApps);

/** Starts an app with an empty queue. The app is closed after the test. */
export async function startApp(database: Database, options: AppOptions = {}) {
  const isMongo = 'client' in database;
  const { handlers = {}, worker = false, schema = isMongo ? 'queue' : `queue_${++schemaCount}`, adapter } = options;
  const store =
    isMongo && (await import('nestjs-task-queue/mongo')).mongoStore({ client: database.client, db: database.name });

  @Module({
    imports: [
      ...(isMongo ? [] : [TypeOrmModule.forRoot({ type: 'postgres', url: database.url })]),
      TaskQueueModule.forRoot({ schema, worker, shutdownTimeout: 200, ...(store && { store }), ...options.queue }),
      TaskQueueAdminModule.register({ guards: [{ canActivate: () => true }], ...options.admin }),
      ...(options.imports ?? []),
    ],
    providers: [createHandlersProvider(handlers), ...(options.providers ?? [])],
    controllers: options.controllers,
  })
  class AppModule {}

  const settings = { logger: false as const, abortOnError: false, forceCloseConnections: true };
  const app = await (adapter
    ? NestFactory.create(AppModule, adapter, settings)
    : NestFactory.create(AppModule, settings));
  runningApps.push(app);
  await options.configure?.(app);
  await app.listen(0, '127.0.0.1');

  const tasks = app.get(TaskRequestService);
  const execution = app.get(TaskExecutionService);
  return {
    app,
    schema,
    origin: await app.getUrl(),
    admin: app.get(TaskAdminService),
    tasks,
    execution,
    runDue: () => execution.runDue(),
    enqueueTask: async (type: string, payload: unknown = null, enqueueOptions: object = {}) =>
      (await tasks.enqueue(type, payload, enqueueOptions)).id,
    enqueueTasks: async (count: number, task: (n: number) => object) =>
      (await tasks.enqueueMany(Array.from({ length: count }, (_, n) => ({ payload: n, ...task(n) }) as any))).map(
        ({ id }) => id,
      ),
  };
}

export type App = Awaited<ReturnType<typeof startApp>>;

/** A handler that fails with its payload as the error message. */
export function throwError(message: unknown): never {
  throw new Error(String(message));
}

const sharedError = new Error('failed');

/** A handler for tests that fail thousands of tasks. Jest is slow to source-map the stack of each new error. */
export function throwSharedError(): never {
  throw sharedError;
}

/** Creates a handler that runs until `release` is called or its task is aborted. */
export function createBlockingHandler() {
  const started = Promise.withResolvers<void>();
  const released = Promise.withResolvers<void>();
  const handler: Handler = (_, task) => {
    started.resolve();
    return Promise.race([released.promise, new Promise((_, reject) => task.signal.addEventListener('abort', reject))]);
  };
  return { handler, started: started.promise, release: released.resolve };
}

/** Returns all tasks that match `query`, following the cursors. */
export async function listAll({ admin }: App, query: object = {}) {
  const tasks: TaskSummary[] = [];
  let cursor: string | undefined;
  do {
    const page = await admin.list({ ...query, cursor });
    tasks.push(...page.tasks);
    cursor = page.cursor ?? undefined;
  } while (cursor);
  return tasks;
}

export const getIds = (tasks: Array<{ id: string }>) => tasks.map(({ id }) => id);
export const sortIds = (ids: string[]) => ids.toSorted();
