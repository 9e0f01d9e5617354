import { randomBytes } from 'node:crypto';
import { afterEach, beforeAll } from '@jest/globals';
import { Module, UnauthorizedException, type CanActivate, type INestApplication, type Provider } from '@nestjs/common';
import { APP_GUARD, NestFactory, type AbstractHttpAdapter } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { TaskHandler, TaskQueueModule, TaskRequestService, type TaskContext } from 'nestjs-task-queue';
import { TaskAdminService, TaskQueueAdminModule, type TaskQueueAdminOptions } from 'nestjs-task-queue/admin';
import { afterFile } from '../support/index.ts';

export const MARKUP = '<img src=x onerror=alert(1)><script>alert(2)</script>';

class Handlers {
  /** The `mail` handler throws for these addresses. */
  readonly failingAddresses = new Set<string>();

  @TaskHandler('mail')
  mail({ to }: { to: string }) {
    if (this.failingAddresses.has(to)) throw new Error(`550 No mailbox for ${to}`);
    return { deliveredTo: to };
  }

  @TaskHandler('export', { transactional: false })
  async export(_: unknown, task: TaskContext) {
    task.progress({ rowsWritten: 1234 });
    await new Promise((resolve) => task.signal.addEventListener('abort', resolve));
    task.signal.throwIfAborted();
  }

  @TaskHandler('report', { schedule: { cron: '0 3 1 1 *', timeZone: 'Asia/Tokyo' } })
  report() {}

  @TaskHandler(MARKUP)
  markup() {
    throw new Error(MARKUP);
  }
}

export interface AppOptions extends Partial<TaskQueueAdminOptions> {
  adapter?: AbstractHttpAdapter;
  providers?: Provider[];
  worker?: boolean;
  configure?: (app: INestApplication) => unknown;
}

export const createGuard = (isAllowed: (request: any, response: any) => boolean): CanActivate => ({
  canActivate: (context) => isAllowed(context.switchToHttp().getRequest(), context.switchToHttp().getResponse()),
});

export const globalBearerGuard = {
  provide: APP_GUARD,
  useValue: createGuard(({ headers }) => {
    if (headers.authorization !== 'Bearer s3cret') throw new UnauthorizedException('Bad token');
    return true;
  }),
};

/** Starts a Nest app on loopback. Its queue has its own schema in the database at `url`. */
async function startApp(url: string, options: AppOptions = {}) {
  const { adapter, providers = [], worker = true, configure, ...admin } = options;
  @Module({
    imports: [
      TypeOrmModule.forRoot({ type: 'postgres', url }),
      TaskQueueModule.forRoot({ schema: `queue_${randomBytes(6).toString('hex')}`, worker, shutdownTimeout: 100 }),
      TaskQueueAdminModule.register({ guards: [createGuard(() => true)], ...admin }),
    ],
    providers: [...(worker ? [Handlers] : []), ...providers],
  })
  class AppModule {}

  const settings = { logger: false as const, abortOnError: false, forceCloseConnections: true };
  const app = await (adapter
    ? NestFactory.create(AppModule, adapter, settings)
    : NestFactory.create(AppModule, settings));
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  await configure?.(app);
  await app.listen(0, '127.0.0.1');

  const origin = await app.getUrl();
  const tasks = app.get(TaskRequestService);
  return {
    origin,
    ui: `${origin}/admin/tasks/ui`,
    tasks,
    close,
    repairMail: () => app.get(Handlers).failingAddresses.clear(),
    /** Enqueues a mail task for `order`, waits until it is in ERROR and returns its id. */
    async failMail(order: number) {
      const to = `buyer${order}@example.com`;
      app.get(Handlers).failingAddresses.add(to);
      const { id } = await tasks.enqueue('mail', { to }, { ref: { table: 'order', id: String(order) } });
      await tasks.waitFor(id);
      return id;
    },
    /** Removes the tasks, pauses and schedules that a test created. Task ids and recorded activity are not reset. */
    async reset() {
      const adminService = app.get(TaskAdminService);
      app.get(Handlers).failingAddresses.clear();
      await tasks.unschedule(MARKUP);
      await adminService.resume('mail');
      await adminService.resumeSchedule('@report');
      await adminService.cancelMany({ status: 'PENDING,PROCESSING' });
      await adminService.deleteMany({ status: 'COMPLETED,ERROR,CANCELLED' });
    },
  };
}

export type App = Awaited<ReturnType<typeof startApp>>;

/** Provides one app that tests share and that is reset after each test, and apps that last for a single test. */
export function useApps(database: { url: string }) {
  let sharedApp: App;
  const dedicatedApps: App[] = [];
  beforeAll(async () => {
    sharedApp = await startApp(database.url);
    afterFile(sharedApp.close);
  });
  afterEach(() => Promise.all([sharedApp.reset(), ...dedicatedApps.splice(0).map((app) => app.close())]));

  return {
    getShared: () => sharedApp,
    async startDedicated(options?: AppOptions) {
      const app = await startApp(database.url, options);
      dedicatedApps.push(app);
      return app;
    },
  };
}

export type Apps = ReturnType<typeof useApps>;
