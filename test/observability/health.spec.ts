import { expect, it } from '@jest/globals';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { TaskQueueHealthIndicator, type TaskQueueHealthOptions } from 'nestjs-task-queue/health';
import { QueueRuntime } from '../../src/core/queue-runtime.ts';
import { type AppSetup, describePostgres, describeStores, type TestStore } from '../support/queue-app.ts';

async function bootWithIndicator(store: TestStore, setup: AppSetup = {}) {
  const app = await store.boot({ ...setup, imports: [TerminusModule], providers: [TaskQueueHealthIndicator] });
  const indicator = app.nest.get(TaskQueueHealthIndicator);
  const check = (options?: TaskQueueHealthOptions) =>
    app.nest
      .get(HealthCheckService)
      .check([() => indicator.check('tasks', options)])
      .then(
        ({ status }) => status,
        (error) => `${error.getStatus()} ${error.getResponse().error.tasks.message}`,
      );
  return { ...app, check };
}

describeStores('the health indicator', (store) => {
  it('is down for an overdue task only with maxWait, and not while its type is paused', async () => {
    const app = await bootWithIndicator(store);
    await app.tasks.enqueue('orphan', null, { runAt: new Date(Date.now() - 600_000) });
    expect(await app.check()).toBe('ok');
    expect(await app.check({ maxWait: '1h' })).toBe('ok');
    expect(await app.check({ maxWait: '5m' })).toMatch(/^503 A task of "orphan" has been due for \d+ ms/);
    await (await app.nest.get(QueueRuntime).open()).admin.setTypePaused('orphan', true);
    expect(await app.check({ maxWait: '5m' })).toBe('ok');
  });

  it('detects when the worker of another process starts and stops', async () => {
    const api = await bootWithIndicator(store);
    const worker = await store.boot({ handlers: { mail: () => {} } });
    expect(await api.check({ workersFor: ['mail'] })).toBe('ok');
    await worker.close();
    expect(await api.check({ workersFor: ['mail'] })).toBe('503 No live worker handles "mail".');
  });
});

describePostgres('the health indicator', (store) => {
  it('is down while the tables cannot be read, without exposing the driver error', async () => {
    const app = await bootWithIndicator(store);
    await store.query('ALTER SCHEMA task_queue RENAME TO away');
    expect(await app.check()).toBe('503 The database cannot be reached or read.');
    await store.query('ALTER SCHEMA away RENAME TO task_queue');
    expect(await app.check()).toBe('ok');
  });

  it('responds within its timeout when the database does not', async () => {
    const app = await bootWithIndicator(store);
    const result = await app.transaction(async ({ manager }) => {
      await manager!.query('LOCK task_queue.worker');
      return app.check({ timeout: 50 });
    });
    expect(result).toBe('503 The database did not respond within 50 ms.');
  });

  it("is down during an outage of this process's worker, and up after it", async () => {
    const app = await bootWithIndicator(store, { handlers: { mail: () => {} } });
    const outage = app.waitForEvent('outage');
    await store.query('ALTER TABLE task_queue.task RENAME TO away');
    await outage;
    expect(await app.check()).toMatch(/^503 This process's worker is failing/);
    const recovered = app.waitForEvent('recovered');
    await store.query('ALTER TABLE task_queue.away RENAME TO task');
    await recovered;
    expect(await app.check()).toBe('ok');
  });
});
