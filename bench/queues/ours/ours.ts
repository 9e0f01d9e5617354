import type { ModuleMetadata } from '@nestjs/common';
import type { Db } from 'mongodb';
import { TaskQueueModule, TaskRequestService } from 'nestjs-task-queue';
import type { EntitySchema } from 'typeorm';
import type { NewTask, Queue, QueueOptions } from '../queue.ts';
import { createWorkProviders, type HandlerOptions } from './handlers.ts';
import { startApp, type NestApp } from './nest-app.ts';
import { createTaskCounters, type TaskCounters } from './storage.ts';

/** Additions to the app for scenarios that use features which only this package has. */
export interface AppExtras extends Pick<ModuleMetadata, 'imports' | 'providers'> {
  handler?: HandlerOptions;
  entities?: EntitySchema[];
}

export type OurQueue = Queue & TaskCounters & { app: NestApp; tasks: TaskRequestService };

/** Starts the built package in a Nest app, with default settings. */
export async function open(options: QueueOptions, extras: AppExtras = {}): Promise<OurQueue> {
  const { work, retentionSeconds } = options;
  const { imports = [], providers = [], entities, handler } = extras;
  const createMetadata = async (db: Db | undefined): Promise<ModuleMetadata> => ({
    imports: [
      TaskQueueModule.forRoot({
        worker: work !== undefined || providers.length > 0,
        ...(db && {
          store: (await import('nestjs-task-queue/mongo')).mongoStore({ client: db.client, db: db.databaseName }),
        }),
        ...(retentionSeconds && { retention: { completed: retentionSeconds * 1000 } }),
      }),
      ...imports,
    ],
    providers: [...(work ? await createWorkProviders(work, options, handler, db) : []), ...providers],
  });
  const app = await startApp(options, { entities, createMetadata });
  const tasks = app.context.get(TaskRequestService);

  const enqueue = ({ type, payload, runAt, group, uniqueKey }: NewTask): Promise<unknown> =>
    runAt || group || uniqueKey
      ? tasks.enqueue(type, payload, { runAt, group, uniqueKey })
      : tasks.enqueue(type, payload);
  return {
    app,
    tasks,
    enqueue,
    enqueueMany: (newTasks) => tasks.enqueueMany(newTasks),
    enqueueInTransaction: ({ type, payload }) =>
      app.db
        ? app.db.client.withSession((session) =>
            session.withTransaction(() => tasks.enqueue(type, payload, { session })),
          )
        : app.dataSource!.transaction((manager) => tasks.enqueue(type, payload, { manager })),
    ...(await createTaskCounters(options)),
    close: () => app.close(),
  };
}
