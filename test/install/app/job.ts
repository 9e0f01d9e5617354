import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { type TaskContext, TaskHandler, TaskQueueModule, TaskRequestService } from 'nestjs-task-queue';
import { TaskQueueAdminModule } from 'nestjs-task-queue/admin';
import { TaskQueueHealthIndicator } from 'nestjs-task-queue/health';
import { TaskRecorder } from 'nestjs-task-queue/testing';
import { Shop, ShopModule } from './shop.js';

@Injectable()
class SlowHandler {
  onStart = (): void => undefined;

  constructor(private readonly shop: Shop) {}

  @TaskHandler('slow')
  async handleTask(_: null, task: TaskContext) {
    this.onStart();
    await sleep(300);
    await this.shop.writeEntry('during shutdown', task);
  }
}

@Module({
  imports: [
    ShopModule,
    TaskQueueModule,
    TaskQueueAdminModule.register({ guards: [{ canActivate: () => true }] }),
    TerminusModule,
  ],
  providers: [SlowHandler, TaskQueueHealthIndicator],
})
class AppModule {}

/** Uses every entry point of the installed package. Throws at the first failed assertion. */
export async function runMainJob(): Promise<void> {
  const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
  await app.listen(0, '127.0.0.1');
  const [shop, tasks] = [app.get(Shop), app.get(TaskRequestService)];
  try {
    await assert.rejects(shop.placeOrder('gone@example.com', true), /rolled back/);
    const sent = await tasks.waitFor((await shop.placeOrder('ada@example.com')).id);
    const bounced = await tasks.waitFor((await shop.placeOrder('bounce@example.com')).id);
    assert.deepEqual([sent.status, bounced.status, bounced.errorMessage], ['COMPLETED', 'ERROR', 'rejected']);

    const adminUrl = `${await app.getUrl()}/admin/tasks`;
    assert.match(await (await fetch(`${adminUrl}?status=error`)).text(), /rejected/);
    assert.match(await (await fetch(`${adminUrl}/ui`)).text(), /<html/);
    await app.get(HealthCheckService).check([() => app.get(TaskQueueHealthIndicator).check('tasks')]);
    assert.ok(new TaskRecorder() instanceof TaskRequestService, 'The entry points share their classes');

    const started = new Promise<void>((resolve) => (app.get(SlowHandler).onStart = resolve));
    await tasks.enqueue('slow');
    await started;
  } finally {
    await app.close();
  }
  assert.equal(shop.ledgerAtDestroy.join(), 'ada@example.com 2,during shutdown');
}
