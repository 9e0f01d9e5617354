import { afterEach, beforeEach, describe } from '@jest/globals';
import { Injectable, type INestApplicationContext, Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  type TaskContext,
  TaskExecutionService,
  TaskHandler,
  type TaskQueueEvents,
  TaskQueueModule,
  type TaskQueueOptions,
  TaskRequestService,
  type TransactionOptions,
} from 'nestjs-task-queue';
import type { Backend, Migrate, OpenBackend } from './backends/backend.ts';
import { openMongoBackend } from './backends/mongo.ts';
import { openPostgresBackend } from './backends/postgres.ts';
import { describeWith } from './suites.ts';

type HandlerFunction = (payload: any, task: any) => unknown;

export interface AppSetup extends ModuleMetadata {
  /** Maps a task type to its handler, or to a pair of handler options and handler. */
  handlers?: Record<string, HandlerFunction | [object, HandlerFunction]>;
  options?: TaskQueueOptions;
  /** Replaces the database's URL, for example with that of a proxy. */
  url?: string;
  /** Additional options for TypeOrmModule.forRoot. */
  typeorm?: object;
}

export interface QueueApp {
  nest: INestApplicationContext;
  tasks: TaskRequestService;
  execution: TaskExecutionService;
  /** Runs `work` in an application transaction, which rolls back if `work` throws. */
  transaction: <T>(work: (options: TransactionOptions) => Promise<T>) => Promise<T>;
  /** Resolves with the next event named `name` that satisfies `predicate`. */
  waitForEvent: <E extends keyof TaskQueueEvents>(
    name: E,
    predicate?: (event: TaskQueueEvents[E]) => boolean,
  ) => Promise<TaskQueueEvents[E]>;
  close: () => Promise<void>;
}

/** A migrated database for one test. Its ledger has no unique constraint, so a duplicate commit is visible. */
export interface TestStore {
  kind: 'postgres' | 'mongo';
  url: string;
  /** Makes the suite's databases start without the queue's schema, to test the first boot. Call it in the `describe`. */
  useEmptyDatabase(): void;
  /** Boots a Nest app on this database. The app is closed after the test. */
  boot(setup?: AppSetup): Promise<QueueApp>;
  /** Appends to the ledger in the task's business transaction. */
  write(task: Pick<TaskContext, 'manager' | 'session'>, entry: string): Promise<void>;
  /** Returns the committed entries in the order in which they were written. */
  readLedger(): Promise<string[]>;
  /** Runs SQL on a new connection. It rejects on MongoDB. */
  query: <Row = any>(sql: string, values?: unknown[]) => Promise<Row[]>;
}

/** Declares the suite once for each store. */
export function describeStores(name: string, suite: (store: TestStore) => void): void {
  describePostgres(name, suite);
  describeWith('mongo', `${name}, on MongoDB`, () => suite(useStore(openMongoBackend)));
}

export function describePostgres(name: string, suite: (store: TestStore) => void): void {
  describeWith('postgres', `${name}, on PostgreSQL`, () => suite(useStore(openPostgresBackend)));
}

/** Declares a suite that uses one connection at a time, and can therefore run on PGlite if PostgreSQL is missing. */
export function describeAnyPostgres(name: string, suite: (store: TestStore) => void): void {
  describe(name, () => suite(useStore(openPostgresBackend)));
}

export function createHandlersProvider(handlers: NonNullable<AppSetup['handlers']>) {
  @Injectable()
  class Handlers {}
  for (const [type, definition] of Object.entries(handlers)) {
    const [options, run] = Array.isArray(definition) ? definition : [{}, definition];
    Object.defineProperty(Handlers.prototype, type, { value: run });
    TaskHandler(type, options)(Handlers.prototype, type, {});
  }
  return Handlers;
}

function useStore(openBackend: OpenBackend): TestStore {
  const closers: Array<() => Promise<void>> = [];
  let backend: Backend;
  let hasExternalClients: boolean;
  let migrate: Migrate | undefined = migrateSchema;
  beforeEach(async () => {
    hasExternalClients = false;
    backend = await openBackend(migrate);
  });
  afterEach(async () => {
    await Promise.all(closers.splice(0).map((close) => close()));
    await backend.release({ isReusable: !hasExternalClients });
  });
  return {
    get kind() {
      return backend.kind;
    },
    get url() {
      // A proxy or a child process can leave a transaction open, or write, after the test has ended.
      hasExternalClients = true;
      return backend.url;
    },
    useEmptyDatabase: () => void (migrate = undefined),
    boot: (setup = {}) => bootApp(backend, setup, closers),
    write: (task, entry) => backend.write(task, entry),
    readLedger: () => backend.readLedger(),
    query: (sql, values) => backend.query(sql, values),
  };
}

/** The package migrates the database at boot, so the tests need no knowledge of its schema versions. */
async function migrateSchema(backend: Backend): Promise<void> {
  const app = await bootApp(backend, { options: { worker: false } }, []);
  await app.close();
}

async function bootApp(backend: Backend, setup: AppSetup, closers: Array<() => Promise<void>>): Promise<QueueApp> {
  const connection = await backend.connect(setup);
  @Module({
    imports: [
      ...connection.imports,
      TaskQueueModule.forRoot({ shutdownTimeout: 1_000, ...connection.options, ...setup.options }),
      ...(setup.imports ?? []),
    ],
    providers: [createHandlersProvider(setup.handlers ?? {}), ...(setup.providers ?? [])],
    controllers: setup.controllers,
  })
  class AppModule {}

  // The app is created and initialized in two steps, so that it can be closed even if `init` fails.
  const nest = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= nest.close().then(() => connection.close()));
  closers.push(close);
  await nest.init();
  const execution = nest.get(TaskExecutionService);
  return {
    nest,
    execution,
    close,
    tasks: nest.get(TaskRequestService),
    transaction: (work) => connection.runTransaction(nest, work),
    waitForEvent: (name, predicate = () => true) =>
      new Promise((resolve) => {
        const unsubscribe = execution.on(name, (event) => {
          if (!predicate(event)) return;
          unsubscribe();
          resolve(event);
        });
      }),
  };
}
