import { expect, it } from '@jest/globals';
import { Controller, Inject, Injectable, Scope } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { type TaskContext, TaskHandler, TaskQueueModule, TaskRequestService } from 'nestjs-task-queue';
import { DataSource } from 'typeorm';
import { describePostgres, createHandlersProvider } from '../support/queue-app.ts';
import { createDatabaseModule, createModule, useApps } from './support.ts';

@Injectable({ scope: Scope.REQUEST })
class CurrentTask {
  constructor(@Inject(REQUEST) readonly task: TaskContext) {}
}

@Injectable()
class Scoped {
  constructor(private readonly currentTask: CurrentTask) {}

  @TaskHandler('scoped')
  handle() {
    return this.currentTask.task.id;
  }
}

class FactoryCreated {
  constructor(private readonly result: unknown) {}

  @TaskHandler('factoryCreated')
  handle() {
    return this.result;
  }
}

describePostgres('handlers in providers', (store) => {
  const startApp = useApps();
  const startWithQueue = (metadata) =>
    startApp({ ...metadata, imports: [createDatabaseModule(store.url), TaskQueueModule, ...(metadata.imports ?? [])] });

  it('get a new instance for each attempt when they are request-scoped or transient', async () => {
    @Injectable({ scope: Scope.TRANSIENT })
    class Transient {
      calls = 0;
      constructor(private readonly dataSource: DataSource) {}
      @TaskHandler('transient')
      handle() {
        return [++this.calls, this.dataSource.isInitialized];
      }
    }
    const factoryProvider = {
      provide: FactoryCreated,
      inject: [CurrentTask],
      useFactory: ({ task }) => new FactoryCreated(task.id),
    };
    const { runTask } = await startWithQueue({
      imports: [createModule({ providers: [Scoped, CurrentTask, Transient, factoryProvider] })],
    });

    for (const task of await Promise.all(
      ['scoped', 'scoped', 'factoryCreated', 'factoryCreated'].map((type) => runTask(type)),
    )) {
      expect(task).toMatchObject({ errorMessage: null, result: task.id });
    }
    expect([await runTask('transient'), await runTask('transient')]).toMatchObject([
      { result: [1, true] },
      { result: [1, true] },
    ]);
  });

  it('are found when created by a factory, aliased, inherited, wrapped or in a controller', async () => {
    const doubleResult = (_target, _name, descriptor) => {
      const { value } = descriptor;
      descriptor.value = () => 2 * value();
    };
    class Base {
      @TaskHandler('inherited')
      inherited() {
        return this.constructor.name;
      }
      @TaskHandler('overridden')
      overridden() {
        return 'base';
      }
    }
    @Injectable()
    class Child extends Base {
      override overridden() {
        return 'child';
      }
      @doubleResult
      @TaskHandler('wrapped')
      wrapped() {
        return 21;
      }
    }
    @Controller()
    class Routes {
      @TaskHandler('one')
      @TaskHandler('two')
      handle(_: unknown, task: TaskContext) {
        return task.type;
      }
    }
    const { runTask } = await startWithQueue({
      controllers: [Routes],
      providers: [
        Child,
        { provide: 'ALIAS', useExisting: Child },
        { provide: 'SAME', inject: [Child], useFactory: (child) => child },
        { provide: 'FACTORY_CREATED', useFactory: async () => new FactoryCreated('factory') },
        { provide: 'NULL', useValue: null },
        { provide: 'NO_PROTOTYPE', useValue: Object.create(null) },
      ],
    });
    const finished = await Promise.all(
      ['factoryCreated', 'inherited', 'overridden', 'wrapped', 'one', 'two'].map((t) => runTask(t)),
    );

    expect(finished.map(({ result }) => result)).toEqual(['factory', 'Child', 'child', 42, 'one', 'two']);
  });

  it('are fully constructed when a factory enqueued before they were created', async () => {
    @Injectable()
    class Late {
      constructor(@Inject('SEED') private readonly seed: { id: string }) {}
      @TaskHandler('late')
      handle() {
        return this.seed.id;
      }
    }
    const { runTask, nest, tasks } = await startWithQueue({
      providers: [
        { provide: 'SEED', inject: [TaskRequestService, DataSource], useFactory: (early) => early.enqueue('late') },
        { provide: 'FACTORY_CREATED', inject: ['SEED'], useFactory: () => new FactoryCreated('factory') },
        Late,
        Scoped,
        CurrentTask,
      ],
    });
    const { id } = nest.get('SEED');

    expect(await tasks.waitFor(id)).toMatchObject({ result: id });
    expect([await runTask('factoryCreated'), await runTask('scoped')]).toMatchObject([
      { result: 'factory' },
      { status: 'COMPLETED' },
    ]);
  });

  it('fail the boot when two have one type, or their options are invalid', async () => {
    const boot = (...handlers) => startWithQueue({ providers: handlers.map(createHandlersProvider) });

    await expect(boot({ t() {} }, { t() {} })).rejects.toThrow(/"t" is also handled by Handlers.t/);
    await expect(boot({ t: [{ retry: 3 }, () => {}] })).rejects.toThrow(/Handlers.t.*retry is not an option/);
    await expect(boot({ t: [{ onError: 't' }, () => {}] })).rejects.toThrow(/onError forms a cycle/);
    expect(() => TaskHandler('t')(FactoryCreated, 'create', {})).toThrow(/FactoryCreated.create: .*Remove static/);
  });
});
