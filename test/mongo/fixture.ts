import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { afterEach, beforeEach } from '@jest/globals';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type ClientSession, MongoClient, type MongoClientOptions } from 'mongodb';
import { TaskQueueModule, type TaskQueueOptions, TaskRequestService } from 'nestjs-task-queue';
import { mongoStore } from 'nestjs-task-queue/mongo';
import { QueueClock } from '../../src/core/clock.ts';
import type { NewTask } from '../../src/core/store/request.store.ts';
import type { StoreSettings, TaskStore } from '../../src/core/store/task.store.ts';
import type { ClaimedTask } from '../../src/core/store/worker.store.ts';
import { createMongoDatabase, type MongoDatabase } from '../support/index.ts';
import { type AppSetup, createHandlersProvider } from '../support/queue-app.ts';

export const SETTINGS: StoreSettings = {
  schema: 'task_queue',
  notify: true,
  leaseMs: 30_000,
  clock: new QueueClock(),
  attemptStorage: new AsyncLocalStorage(),
};

export const createTask = (overrides: Partial<NewTask> = {}): NewTask => ({
  type: 'job',
  payload: 'null',
  ...overrides,
});

export function createTasks(count: number, getOverrides?: (index: number) => Partial<NewTask>): NewTask[] {
  return Array.from({ length: count }, (_, index) => createTask(getOverrides?.(index)));
}

/** Simulates one process: a store on its own client, with one registered worker. */
export class StoreInstance {
  constructor(
    readonly store: TaskStore,
    readonly client: MongoClient,
    readonly workerId: string,
  ) {}

  async insertTasks(...tasks: NewTask[]) {
    return (await this.store.requests.insert(tasks)).map(({ id }) => id);
  }

  async claimTasks(limit = 1, typeNames = ['job']) {
    const types = typeNames.map((type) => ({ type, limit, cost: 1 }));
    return (await this.store.worker.claim({ worker: this.workerId, types, budget: limit, inlineBytes: 1000 })).tasks;
  }

  /** Enqueues and claims a task, and creates its business transaction. */
  async beginAttempt() {
    await this.insertTasks(createTask());
    const [task] = (await this.claimTasks()) as [ClaimedTask];
    const worker = this.workerId;
    const transaction = this.store.worker.createTransaction({ worker, claims: [task], transactional: true });
    const commit = (notAfter = task.claimedAt + 3_600_000) => transaction.commit(['"done"'], notAfter);
    const settlement = { id: task.id, claim: task.claim, worker };
    return { task, transaction, commit, settlement, session: transaction.handle as ClientSession };
  }

  async getStatus(id: string) {
    return (await this.store.requests.find({ ids: [id] }))[0]?.status;
  }

  get ledger() {
    return this.client.db().collection<any>('ledger');
  }
}

interface InstanceOptions extends Partial<StoreSettings> {
  url?: string;
  client?: MongoClientOptions;
}

/** Creates an empty database for each test, and closes the test's instances and apps after it. */
export function useMongoFixture(createDatabase: () => Promise<MongoDatabase> = createMongoDatabase) {
  const cleanups: Array<() => unknown> = [];
  let workerCount = 0;

  /** `cleanup` runs after the test, before those that were added earlier. */
  const addCleanup = (cleanup: () => unknown) => void cleanups.unshift(cleanup);

  async function startInstance({ url, client: clientOptions, ...settings }: InstanceOptions = {}) {
    const client = await MongoClient.connect(url ?? database.url, clientOptions);
    const store = mongoStore({ client })({ ...SETTINGS, ...settings });
    addCleanup(() => store.close().then(() => client.close()));
    await store.open({ migrate: true });
    const id = `worker-${++workerCount}`;
    await store.worker.register({ id, leaseMs: 30_000, concurrency: 25, handlers: [] });
    return new StoreInstance(store, client, id);
  }

  async function bootApp(options: TaskQueueOptions, handlers: NonNullable<AppSetup['handlers']>) {
    @Module({ imports: [TaskQueueModule.forRoot(options)], providers: [createHandlersProvider(handlers)] })
    class AppModule {}
    const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
    addCleanup(() => app.close());
    await app.init();
    const tasks = app.get(TaskRequestService);
    const runTask = async (...args: Parameters<TaskRequestService['enqueue']>) =>
      tasks.waitFor((await tasks.enqueue(...args)).id);
    return { tasks, runTask };
  }

  const database = {} as MongoDatabase;
  beforeEach(async () => {
    Object.assign(database, await createDatabase());
    addCleanup(database.drop);
    await database.db.createCollection('ledger');
  });
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0)) await cleanup();
  });
  return Object.assign(database, { addCleanup, startInstance, bootApp });
}

/** Connects to an empty database on a server that the test file started. */
export async function connectToNewDatabase(serverUrl: string): Promise<MongoDatabase> {
  const url = new URL(serverUrl);
  const name = `test_${randomUUID()}`;
  url.pathname = `/${name}`;
  const client = await MongoClient.connect(url.href);
  return { url: url.href, name, client, db: client.db(), drop: () => client.close() };
}

/** Holds back the client's next command that matches `predicate` until `resume`, as if its process froze there. */
export function pauseBeforeCommand(client: MongoClient, predicate: (name: string, collection: string) => boolean) {
  const [paused, resumed] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  let hasPaused = false;
  for (const server of (client as any).topology.s.servers.values()) {
    const sendCommand = server.command.bind(server);
    server.command = async (operation: any, ...args: unknown[]) => {
      const name = operation.commandName === 'runCommand' ? Object.keys(operation.command)[0] : operation.commandName;
      const collection = operation.collection?.collectionName ?? operation.ns.collection ?? '';
      if (!hasPaused && predicate(name, collection.replace('task_queue_', ''))) {
        hasPaused = true;
        paused.resolve();
        await resumed.promise;
      }
      return sendCommand(operation, ...args);
    };
  }
  return { paused: paused.promise, resume: resumed.resolve };
}
