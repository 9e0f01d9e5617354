import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { Global, Injectable, Module } from '@nestjs/common';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { TaskExecutionService, TaskQueueModule, TaskRequestService } from 'nestjs-task-queue';
import { DataSource } from 'typeorm';
import { waitUntil } from '../support/expectations.ts';
import { describePostgres, createHandlersProvider } from '../support/queue-app.ts';
import { createDatabaseModule, createModule, useApps } from './support.ts';

describePostgres('TaskQueueModule', (store) => {
  const startApp = useApps();
  const providers = [createHandlersProvider({ echo: (payload) => payload })];
  const createConfigurationError = (message) => ({
    code: 'INVALID_CONFIGURATION',
    message: expect.stringMatching(message),
  });

  it('works without forRoot', async () => {
    const { runTask } = await startApp({ imports: [TaskQueueModule, createDatabaseModule(store.url)], providers });
    expect(await runTask('echo', 5)).toMatchObject({ status: 'COMPLETED', result: 5 });
  });

  it('has one engine, with the options of forRootAsync, however often it is imported', async () => {
    const config = createModule({ providers: [{ provide: 'SCHEMA', useValue: 'jobs' }], exports: ['SCHEMA'] });
    const configured = TaskQueueModule.forRootAsync({
      imports: [config],
      inject: ['SCHEMA'],
      useFactory: (schema) => sleep(20, { schema }),
    });
    const feature = createModule({ imports: [TaskQueueModule], providers });
    const { runTask } = await startApp({
      imports: [createDatabaseModule(store.url), feature, configured, TaskQueueModule],
    });

    expect(await runTask('echo', 5)).toMatchObject({ result: 5 });
    expect(await store.query('SELECT FROM jobs.worker')).toHaveLength(1);
  });

  it('fails the boot for an invalid configuration, and names the fix', async () => {
    const duplicateModules = [TaskQueueModule.forRoot({}), createModule({ imports: [TaskQueueModule.forRoot({})] })];
    const withOptions = (options) => ({
      imports: [createDatabaseModule(store.url), TaskQueueModule.forRoot(options)],
      providers,
    });

    await expect(startApp({ imports: [createDatabaseModule(store.url), ...duplicateModules] })).rejects.toMatchObject(
      createConfigurationError(/more than once/),
    );
    await expect(startApp({ imports: [TaskQueueModule] })).rejects.toMatchObject(
      createConfigurationError(/Import TypeOrmModule/),
    );
    await expect(startApp(withOptions({ concurency: 1 }))).rejects.toMatchObject(
      createConfigurationError(/Did you mean "concurrency"/),
    );
    await expect(startApp(withOptions({ dataSource: 'other' }))).rejects.toMatchObject(
      createConfigurationError(/named "other"/),
    );
    await expect(startApp(withOptions({ types: ['ecko'] }))).rejects.toThrow(/Did you mean "echo"/);
  });

  it('uses a named DataSource, and does not intercept the others', async () => {
    const { runTask, nest } = await startApp({
      imports: [
        createDatabaseModule(store.url),
        createDatabaseModule(store.url, { name: 'jobs' }),
        TaskQueueModule.forRoot({ dataSource: 'jobs' }),
      ],
      providers: [
        createHandlersProvider({
          async t() {
            await nest.get<DataSource>('jobsDataSource').query("INSERT INTO ledger (entry) VALUES ('named')");
            await nest.get(DataSource).query("INSERT INTO ledger (entry) VALUES ('default')");
            throw new Error('declined');
          },
        }),
      ],
    });

    expect(await runTask('t')).toMatchObject({ errorMessage: 'declined' });
    expect(await store.readLedger()).toEqual(['default']);
  });

  it("puts its tick in the app's registry, and does not repeat the app's cron jobs", async () => {
    const calls: number[] = [];
    @Injectable()
    class Reports {
      @Cron('0 0 1 1 *')
      sendYearlyReport() {
        calls.push(1);
      }
    }
    const { nest } = await startApp({
      imports: [createDatabaseModule(store.url), TaskQueueModule, ScheduleModule.forRoot()],
      providers: [...providers, Reports],
    });
    const registry = nest.get(SchedulerRegistry);
    expect(nest.get(SchedulerRegistry, { strict: false, each: true })).toHaveLength(1);
    expect(registry.getCronJob('task-queue').isActive).toBe(true);
    for (const job of registry.getCronJobs().values()) await job.fireOnTick();
    await nest.get(TaskExecutionService).stop();

    expect(calls).toHaveLength(1);
    expect(registry.doesExist('cron', 'task-queue')).toBe(false);
  });

  it('keeps ticking after ticks that failed, and after the event loop was blocked', async () => {
    const { tasks, waitForEvent } = await store.boot({ options: { notify: false }, providers });
    const runByTick = async () => tasks.waitFor((await store.query("SELECT task_queue.enqueue('echo') AS id"))[0].id);
    const outage = waitForEvent('outage');
    await store.query('ALTER SCHEMA task_queue RENAME TO renamed');
    await outage;
    await store.query('ALTER SCHEMA renamed RENAME TO task_queue');
    expect(await runByTick()).toMatchObject({ status: 'COMPLETED' });

    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2_200);
    await sleep(100);
    expect(await runByTick()).toMatchObject({ status: 'COMPLETED' });
  });

  it("takes enqueues from the app's hooks, and runs none before every module is ready", async () => {
    const readyModules: string[] = [];
    const createSlowProvider = (name) => {
      @Injectable()
      class SlowProvider {
        constructor(private readonly tasks: TaskRequestService) {}
        async onModuleInit() {
          await this.tasks.enqueue('countReady');
        }
        async onApplicationBootstrap() {
          readyModules.push(await sleep(150, name));
        }
        async onApplicationShutdown() {
          await this.tasks.enqueue('afterShutdown');
        }
      }
      return SlowProvider;
    };
    @Global()
    @Module({ providers: [createSlowProvider('global')] })
    class EarlyModule {}
    const readyCounts: number[] = [];
    const { nest } = await startApp({
      imports: [
        createDatabaseModule(store.url),
        createModule({ providers: [createSlowProvider('feature')] }),
        TaskQueueModule,
        EarlyModule,
      ],
      providers: [
        createSlowProvider('root'),
        createHandlersProvider({ countReady: () => void readyCounts.push(readyModules.length) }),
      ],
    });
    await waitUntil(() => readyCounts.length === 3);
    await nest.close();

    expect(readyCounts).toEqual([3, 3, 3]);
    expect(await store.query("SELECT FROM task_queue.task WHERE type = 'afterShutdown'")).toHaveLength(3);
  });
});
