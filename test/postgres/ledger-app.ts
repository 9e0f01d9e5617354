import { Injectable } from '@nestjs/common';
import { InjectRepository, TypeOrmModule } from '@nestjs/typeorm';
import type { TaskContext } from 'nestjs-task-queue';
import { DataSource, EntityManager, EntitySchema, type Repository } from 'typeorm';
import type { AppSetup, QueueApp, TestStore } from '../support/queue-app.ts';

export const Entry = new EntitySchema<{ n: number; entry: string }>({
  name: 'ledger',
  synchronize: false,
  columns: { n: { type: Number, primary: true, generated: true }, entry: { type: 'text' } },
});

/** A typical service, with the TypeORM objects that an app injects. */
@Injectable()
export class LedgerService {
  constructor(
    @InjectRepository(Entry) readonly entries: Repository<{ n: number; entry: string }>,
    readonly manager: EntityManager,
    readonly dataSource: DataSource,
  ) {}

  readonly writeEntry = async (entry: string, manager = this.manager) => void (await manager.insert(Entry, { entry }));
}

export async function bootLedgerApp(
  store: TestStore,
  setup: AppSetup = {},
): Promise<QueueApp & { service: LedgerService }> {
  const app = await store.boot({
    ...setup,
    typeorm: { autoLoadEntities: true, ...setup.typeorm },
    imports: [TypeOrmModule.forFeature([Entry]), ...(setup.imports ?? [])],
    providers: [LedgerService, ...(setup.providers ?? [])],
  });
  return { ...app, service: app.nest.get(LedgerService) };
}

export type Work = (service: LedgerService, task: TaskContext, app: QueueApp) => unknown;

/** Returns a function that runs `work` as the handler of a new task, and resolves with the finished task. */
export async function createTaskRunner(store: TestStore, setup: AppSetup = {}, handlerOptions: object = {}) {
  const works: Work[] = [];
  const app = await bootLedgerApp(store, {
    ...setup,
    handlers: { work: [handlerOptions, (index, task) => works[index]!(app.service, task, app)] },
  });
  const run = async (work: Work) => app.tasks.waitFor((await app.tasks.enqueue('work', works.push(work) - 1)).id);
  return Object.assign(run, { app });
}

export const throwDeclined = () => Promise.reject(new Error('declined'));
export const COMPLETED = { status: 'COMPLETED', errorMessage: null };
export const DECLINED = { status: 'ERROR', errorMessage: 'declined' };
