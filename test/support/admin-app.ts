import { afterEach } from '@jest/globals';
import { TaskAdminService } from '../../src/admin/task-admin.service.ts';
import { startProxy, type TcpProxy } from '../../tools/servers/proxy.ts';
import type { AppSetup, QueueApp, TestStore } from './queue-app.ts';

type Handlers = AppSetup['handlers'];

export type AdminApp = QueueApp & { admin: TaskAdminService };

export async function bootWithAdmin(store: TestStore, handlers?: Handlers, setup: AppSetup = {}): Promise<AdminApp> {
  const app = await store.boot({ handlers, providers: [TaskAdminService], ...setup });
  return { ...app, admin: app.nest.get(TaskAdminService) };
}

/** Boots an app that runs tasks only in `runDue`. */
export function bootWithoutWorker(store: TestStore, handlers?: Handlers, options: AppSetup['options'] = {}) {
  return bootWithAdmin(store, handlers, { options: { worker: false, ...options } });
}

export function bootThreeWorkers(store: TestStore, handlers: Handlers, options?: AppSetup['options']) {
  const bootWorker = () => bootWithAdmin(store, handlers, { options });
  return Promise.all([bootWorker(), bootWorker(), bootWorker()]);
}

/** Returns a function that boots an app whose database connections the test can cut. Call it in the `describe`. */
export function useDisconnectableApp(store: TestStore) {
  const proxies: TcpProxy[] = [];
  afterEach(async () => void (await Promise.all(proxies.splice(0).map((proxy) => proxy.stop()))));
  return async (handlers: Handlers) => {
    const proxy = await startProxy(store.url);
    proxies.push(proxy);
    const app = await bootWithAdmin(store, handlers, { url: proxy.url, options: { lease: '2s', shutdownTimeout: 0 } });
    /** Disconnects the app during `work`. It then reconnects and shuts down, which settles its stale claims. */
    async function whileDisconnected(work: () => Promise<unknown>) {
      proxy.rejectConnections(true);
      proxy.disconnectAll();
      try {
        await work();
      } finally {
        proxy.rejectConnections(false);
        await app.close();
      }
    }
    return { ...app, whileDisconnected };
  };
}
