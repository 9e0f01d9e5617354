import {
  type DynamicModule,
  type FactoryProvider,
  Global,
  Inject,
  Module,
  type ModuleMetadata,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { createNestDependencies, type Configuration, OPTIONS } from './nest-dependencies.js';
import { TaskExecutionService, TickScheduler } from '../execution/task-execution.service.js';
import { logEvents } from '../observability/event-log.js';
import { recordMetrics } from '../observability/metrics.js';
import { QueueRuntime } from '../core/queue-runtime.js';
import { TaskRequestService } from '../request/task-request.service.js';
import { HandlerRegistry } from '../handlers/handler-registry.js';
import { createQueue, type Queue } from './create-queue.js';
import { CronTickScheduler } from './cron-tick.js';
import type { TaskQueueOptions } from './task-queue.options.js';

/** Creates the options with a factory that can inject providers, such as `ConfigService`. */
export interface TaskQueueAsyncOptions extends Pick<ModuleMetadata, 'imports'>, Pick<FactoryProvider, 'inject'> {
  useFactory: FactoryProvider<TaskQueueOptions | Promise<TaskQueueOptions>>['useFactory'];
}

const QUEUE = Symbol('TaskQueue');

/** The module is static so that an app has one instance, and global so that the store opens first and closes last. */
@Global()
@Module({
  providers: [
    {
      provide: QUEUE,
      inject: [ModulesContainer],
      useFactory: (modules: ModulesContainer) => createQueue(createNestDependencies(modules)),
    },
    { provide: QueueRuntime, inject: [QUEUE], useFactory: ({ runtime }: Queue) => runtime },
    { provide: HandlerRegistry, inject: [QUEUE], useFactory: ({ handlers }: Queue) => handlers },
    { provide: TickScheduler, useClass: CronTickScheduler },
    TaskRequestService,
    TaskExecutionService,
  ],
  exports: [QueueRuntime, TaskRequestService, TaskExecutionService],
})
class TaskQueueCoreModule implements OnModuleInit, OnApplicationShutdown {
  constructor(
    @Inject(QueueRuntime) private readonly runtime: QueueRuntime,
    @Inject(HandlerRegistry) private readonly handlers: HandlerRegistry,
  ) {
    logEvents(runtime.events);
  }

  async onModuleInit(): Promise<void> {
    // Invalid handler options fail the boot, even in a process that only enqueues.
    this.handlers.refresh();
    await this.runtime.open();
  }

  onApplicationShutdown(): Promise<void> {
    return this.runtime.close();
  }
}

/** Starts the worker after the whole app is ready, and drains it before any provider is destroyed. */
@Module({})
class TaskQueueWorkerModule implements OnApplicationBootstrap, OnModuleDestroy {
  constructor(
    @Inject(QueueRuntime) private readonly runtime: QueueRuntime,
    @Inject(TaskExecutionService) private readonly execution: TaskExecutionService,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Nest starts modules by descending distance, and stops them in reverse. With -1, this one starts after the root.
    for (const module of modules.values()) if (module.metatype === TaskQueueWorkerModule) module.distance = -1;
  }

  async onApplicationBootstrap(): Promise<void> {
    // The instruments are created this late because one of the app's modules may start the OpenTelemetry SDK.
    recordMetrics(this.runtime);
    if (this.runtime.settings.worker) await this.execution.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.execution.stop();
  }
}

/**
 * Provides `TaskRequestService` and `TaskExecutionService` to the whole app, and runs its handlers. Import it without
 * options next to `TypeOrmModule.forRoot()`, or configure it once with `forRoot` or `forRootAsync`.
 */
@Module({ imports: [TaskQueueCoreModule, TaskQueueWorkerModule], exports: [TaskQueueCoreModule] })
export class TaskQueueModule {
  static forRoot(options: TaskQueueOptions = {}): DynamicModule {
    return this.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync({ imports, inject, useFactory }: TaskQueueAsyncOptions): DynamicModule {
    const configure = async (...dependencies: unknown[]): Promise<Configuration> => ({
      options: await useFactory(...dependencies),
    });
    return { module: TaskQueueModule, imports, providers: [{ provide: OPTIONS, inject, useFactory: configure }] };
  }
}
