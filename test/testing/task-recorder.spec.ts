import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { TaskHandler, TaskQueueModule, TaskRequestService } from 'nestjs-task-queue';
import { TaskRecorder } from 'nestjs-task-queue/testing';
import { z } from 'zod';
import { describeStores } from '../support/queue-app.ts';

@Injectable()
class Orders {
  constructor(readonly tasks: TaskRequestService) {}

  @TaskHandler('mail', { payload: z.object({ to: z.email() }) })
  mail() {}
}

@Module({ imports: [TaskQueueModule], providers: [Orders] })
class OrdersModule {}

it('replaces the service in a module that has no database', async () => {
  const tasks = new TaskRecorder();
  const builder = Test.createTestingModule({ imports: [OrdersModule] });
  const module = await builder.overrideProvider(TaskRequestService).useValue(tasks).compile();
  await module.get(Orders).tasks.enqueue('mail', { at: new Date(0) }, { delay: '1m', ref: { table: 'order', id: 7 } });
  await tasks.enqueue('other');
  expect(tasks.enqueued('mail')).toMatchObject([
    { payload: { at: '1970-01-01T00:00:00.000Z' }, delayMs: 60_000, ref: { table: 'order', id: '7' } },
  ]);
  expect(tasks.enqueued()).toHaveLength(2);
  tasks.clear();
  expect(tasks.enqueued()).toEqual([]);
  await module.close();
});

it.each(['manager', 'session'])('records the %s that is passed to it', async (name) => {
  const [tasks, mock] = [new TaskRecorder(), {}];
  await tasks.enqueue('mail', null, { [name]: mock });
  expect(tasks.enqueued()[0]!.transaction).toBe(mock);
});

it('rejects the same input as the real service, and records none of it', async () => {
  const tasks = new TaskRecorder({ handlers: [Orders] });
  await expect(tasks.enqueue('mail', { to: 'nobody' })).rejects.toMatchObject({ field: 'payload.to' });
  await expect(tasks.enqueue('other', { n: 1n })).rejects.toMatchObject({ field: 'payload.n' });
  await expect(tasks.enqueue('other', null, { dely: 1 } as never)).rejects.toThrow('Did you mean "delay"?');
  await expect(tasks.enqueueMany([{ type: 'a' }, { type: 'b', after: '9' }])).rejects.toMatchObject({
    field: 'tasks[1].after',
  });
  expect(tasks.enqueued()).toEqual([]);
});

it('records schedules', async () => {
  const tasks = new TaskRecorder();
  await tasks.schedule('digest', { type: 'mail', cron: '0 9 * * *', payload: { user: 1 } });
  expect(tasks.schedules()).toMatchObject([{ name: 'digest', timeZone: 'UTC', payload: { user: 1 } }]);
  expect(await tasks.unschedule('digest')).toEqual({ removed: true });
  expect(tasks.schedules()).toEqual([]);
});

it('lets a test finish the task that a service waits for', async () => {
  const tasks = new TaskRecorder();
  const [succeeding, failing] = await tasks.enqueueMany([{ type: 'quote' }, { type: 'quote' }]);
  const waiting = Promise.all([tasks.waitFor(succeeding!.id), tasks.waitFor(failing!.id)]);
  tasks.finish(succeeding!.id, { result: 42 });
  expect(() => tasks.finish(failing!.id, { error: 'refused' } as never)).toThrow('error is not an option');
  tasks.finish(failing!.id, { errorMessage: 'refused' });
  expect(await waiting).toMatchObject([
    { status: 'COMPLETED', result: 42 },
    { status: 'ERROR', errorMessage: 'refused' },
  ]);
});

it('ignores uniqueFor, and limits a debounce to maxWait', async () => {
  const tasks = new TaskRecorder();
  tasks.finish((await tasks.enqueue('a', 1, { uniqueKey: 'k', uniqueFor: '1h' })).id);
  expect((await tasks.enqueue('a', 2, { uniqueKey: 'k', uniqueFor: '1h' })).created).toBe(true);

  await tasks.enqueue('b', 1, { debounce: { key: 'k', wait: '1m' } });
  await sleep(5);
  await tasks.enqueue('b', 2, { debounce: { key: 'k', wait: '1m', maxWait: '1m' } });
  const [debounced] = tasks.enqueued('b');
  expect([debounced!.payload, +debounced!.runAt - +debounced!.createdAt]).toEqual([2, 60_000]);
});

it('cancels the dependents of a task that finishes in ERROR, including one that is enqueued later', async () => {
  const tasks = new TaskRecorder();
  const [succeeding, failing] = await tasks.enqueueMany([{ type: 'parent' }, { type: 'parent' }]);
  await tasks.enqueue('child', null, { after: succeeding!.id });
  await tasks.enqueue('child', null, { after: failing!.id });
  const getStatuses = () => tasks.enqueued('child').map(({ status }) => status);
  tasks.finish(succeeding!.id);
  tasks.finish(failing!.id, { errorMessage: 'failed' });
  expect(getStatuses()).toEqual(['PENDING', 'CANCELLED']);
  await tasks.enqueue('child', null, { after: failing!.id });
  expect(getStatuses()).toEqual(['PENDING', 'CANCELLED', 'CANCELLED']);
});

describeStores('the recorder', (store) => {
  async function runCascadeScenario(tasks: TaskRequestService) {
    const ref = { table: 'order', id: 1 };
    const parent = await tasks.enqueue('parent', null, { ref });
    const child = await tasks.enqueue('child', null, { ref, after: parent.id });
    await tasks.enqueue('grandchild', null, { ref, after: child.id });
    await tasks.enqueue('cleanup', null, { ref, after: parent.id, onDependencyFailure: 'run' });
    const result = await tasks.cancel(parent.id);
    const found = await tasks.findByRef(ref);
    // The stores issue different ids.
    return [result, found.map(({ type, status, errorMessage }) => [type, status, errorMessage?.replace(/\w+,/, '')])];
  }

  it('cascades a cancellation as the store does', async () => {
    expect(await runCascadeScenario(new TaskRecorder())).toEqual(await runCascadeScenario((await store.boot()).tasks));
  });

  async function runKeyScenario(tasks: TaskRequestService) {
    const ref = { table: 'order', id: 1 };
    const debounce = { key: 'd', wait: '1h' };
    const first = await tasks.enqueue('a', 1, { uniqueKey: 'k', ref, priority: 3, group: 'g' });
    const results = [
      (await tasks.enqueue('a', 2, { uniqueKey: 'k', ref })).id === first.id,
      (await tasks.enqueue('b', 3, { debounce, ref })).created,
      (await tasks.enqueue('b', 4, { debounce, ref })).created,
      await tasks.cancel({ type: 'a', uniqueKey: 'k' }),
      await tasks.cancel(first.id),
      await tasks.reschedule(first.id, new Date()).catch(({ code }) => code),
      (await tasks.enqueue('a', 5, { uniqueKey: 'k', ref })).created,
    ];
    const found = await tasks.findByRef(ref);
    return [results, found.map(({ status, payload, key, priority, group }) => [status, payload, key, priority, group])];
  }

  it('returns the same results as the store for keys, debounce and cancellation', async () => {
    expect(await runKeyScenario(new TaskRecorder())).toEqual(await runKeyScenario((await store.boot()).tasks));
  });
});
