import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, it } from '@jest/globals';
import { Type } from 'class-transformer';
import { IsDate, IsEmail, IsInt, ValidateNested } from 'class-validator';
import { z } from 'zod';
import { getDateInHours, getRejection, waitUntil } from '../support/expectations.ts';
import { describeStores } from '../support/queue-app.ts';

class LineDto {
  @IsInt() quantity!: number;
}

class OrderDto {
  @IsEmail() to!: string;
  @Type(() => Date) @IsDate() on!: Date;
  @Type(() => LineDto) @ValidateNested() lines!: LineDto[];
}

const orderSchema = z.object({
  to: z.email(),
  on: z.coerce.date(),
  lines: z.array(z.object({ quantity: z.int() })),
});

describeStores('a handler', (store) => {
  const writeEntry = (entry, task) => store.write(task, entry);

  it("receives its task's fields", async () => {
    const { tasks } = await store.boot({
      handlers: { t: (_, { id, type, attempt, runAt, ref, group }) => ({ id, type, attempt, runAt, ref, group }) },
    });
    const options = { runAt: '2020-01-13T00:00:00.000Z', ref: { table: 'order', id: '7' }, group: 'acme' };
    const { id } = await tasks.enqueue('t', null, options);

    expect((await tasks.waitFor(id)).result).toEqual({ id, type: 't', attempt: 1, ...options });
  });

  it('has an idempotencyKey that differs between tasks and between installations', async () => {
    const keys = new Set();
    for (const schema of ['one', 'two']) {
      const { tasks } = await store.boot({ options: { schema }, handlers: { t: (_, task) => task.idempotencyKey } });
      for (const { id } of await tasks.enqueueMany([{ type: 't' }, { type: 't' }])) {
        keys.add((await tasks.waitFor(id)).result);
      }
    }
    expect(keys.size).toBe(4);
  });

  it.each([
    ['a DTO', OrderDto],
    ['a Standard Schema', orderSchema],
  ])('has its payload checked and converted by %s', async (_, payload) => {
    const received: any[] = [];
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: { order: [{ payload, retries: 3 }, (order) => void received.push(order)] },
    });
    const valid = { to: 'a@example.com', on: new Date(5), lines: [{ quantity: 1 }] };
    const invalid = { ...valid, lines: [{ quantity: 1 }, { quantity: 'two' }] };
    const list = [valid, invalid].map((item) => ({ type: 'order', payload: item }));

    expect(await getRejection(tasks.enqueue('order', invalid))).toMatchObject({ field: 'payload.lines[1].quantity' });
    expect(await getRejection(tasks.enqueue('order'))).toMatchObject({ code: 'INVALID_INPUT', field: 'payload' });
    expect(await getRejection(tasks.enqueueMany(list))).toMatchObject({ field: 'tasks[1].payload.lines[1].quantity' });

    const withoutHandlers = await store.boot();
    const [, unchecked] = await withoutHandlers.tasks.enqueueMany(list);
    await execution.runDue();
    expect(received).toEqual([valid]);
    expect(received[0] instanceof OrderDto).toBe(payload === OrderDto);
    expect(await tasks.get(unchecked!.id)).toMatchObject({
      status: 'ERROR',
      retryCount: 0,
      errorMessage: expect.stringContaining('payload.lines[1].quantity'),
    });
  });

  it('publishes its progress while it runs, and receives it as lastProgress after a rollback', async () => {
    const seen = Promise.withResolvers<void>();
    const { tasks } = await store.boot({
      handlers: {
        async t(_, task) {
          if (task.attempt === 2) return task.lastProgress;
          await store.write(task, `from ${task.lastProgress}`);
          task.progress({ row: 1 });
          await seen.promise;
          for (let row = 2; row <= 1_000; row++) task.progress({ row });
          throw new Error('declined');
        },
      },
      options: { defaults: { retries: 1, backoff: 0 } },
    });
    const { id } = await tasks.enqueue('t');
    await waitUntil(async () => (await tasks.get(id))!.progress);
    seen.resolve();

    expect(await tasks.waitFor(id)).toMatchObject({ result: { row: 1_000 }, progress: { row: 1_000 } });
  });

  it('runs afterCommit callbacks in order, outside the transaction, and only after a commit', async () => {
    const calls: unknown[] = [];
    const done = Promise.withResolvers<void>();
    const { tasks, waitForEvent } = await store.boot({
      handlers: {
        t: [
          { retries: 1, backoff: 0 },
          async (_, task) => {
            await store.write(task, 'written');
            task.afterCommit(async () => calls.push(task.attempt, await store.readLedger()));
            task.afterCommit(() => Promise.reject(new Error('mail is down')));
            task.afterCommit(() => tasks.enqueue('later').then(() => done.resolve()));
            if (task.attempt === 1) throw new Error('declined');
          },
        ],
      },
    });
    const reported = waitForEvent('callbackError');
    const { id } = await tasks.enqueue('t');
    await done.promise;

    expect(calls).toEqual([2, ['written']]);
    expect(await reported).toMatchObject({ error: { message: 'mail is down' } });
    expect(await tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED' });
  });

  it('keeps what it did in outsideTransaction when it rolls back', async () => {
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: {
        writeEntry,
        async t(_, task) {
          await tasks.enqueue('writeEntry', 'before');
          await task.outsideTransaction(() => tasks.enqueue('writeEntry', 'outside'));
          await tasks.enqueue('writeEntry', 'after');
          throw new Error('declined');
        },
      },
    });
    await tasks.enqueue('t');
    await execution.runDue();

    expect(await store.readLedger()).toEqual(['outside']);
  });

  it('cannot enqueue once its attempt has ended', async () => {
    const attemptEnded = Promise.withResolvers<void>();
    const late = Promise.withResolvers<any>();
    const { tasks } = await store.boot({
      handlers: {
        t: () =>
          void attemptEnded.promise.then(() => getRejection(tasks.enqueue('late'))).then(late.resolve, late.resolve),
      },
    });
    await tasks.waitFor((await tasks.enqueue('t')).id);
    attemptEnded.resolve();

    expect(await late.promise).toMatchObject({ code: 'ATTEMPT_ENDED' });
  });

  it("inherits no caller's or earlier task's async context", async () => {
    const request = new AsyncLocalStorage<string>();
    const { tasks, execution } = await store.boot({
      options: { worker: false, concurrency: 1 },
      handlers: {
        async t(_, task) {
          const inherited = request.getStore() ?? 'clean';
          request.enterWith('an earlier task');
          await store.write(task, inherited);
        },
      },
    });
    await request.run('a request', async () => {
      await tasks.enqueueMany([{ type: 't' }, { type: 't' }]);
      await execution.runDue();
      await execution.start();
      await tasks.waitFor((await tasks.enqueue('t')).id);
    });

    expect(await store.readLedger()).toEqual(['clean', 'clean', 'clean']);
  });

  it('gets what the context option captured, as do its retries, children and onError', async () => {
    const tenant = new AsyncLocalStorage<unknown>();
    const seen: string[] = [];
    const recordTenant = (label) => void seen.push(`${label} ${JSON.stringify(tenant.getStore())}`);
    const { tasks, execution } = await store.boot({
      options: {
        worker: false,
        context: { capture: () => tenant.getStore(), restore: (value, _, run) => tenant.run(value, run) },
      },
      handlers: {
        child: recordTenant,
        report: () => recordTenant('report'),
        parent: [
          { retries: 1, backoff: 0, onError: 'report' },
          async (_, task) => {
            await task.outsideTransaction(() => tasks.enqueue('child', `child ${task.attempt}`));
            throw new Error('declined');
          },
        ],
      },
    });
    await Promise.all([
      tenant.run('a', () => tasks.enqueue('parent')),
      tenant.run({ id: 0 }, () => tasks.enqueue('child', 'beside')),
      tasks.enqueue('child', 'none'),
    ]);
    await execution.runDue();

    expect(seen.sort()).toEqual(['beside {"id":0}', 'child 1 "a"', 'child 2 "a"', 'none undefined', 'report "a"']);
  });

  it('is reported by events, whose listeners cannot break it', async () => {
    let calls = 0;
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: {
        t(_, task) {
          if (++calls === 1) throw task.snooze('1m');
          if (calls !== 3) throw new Error('declined');
        },
      },
    });
    const emitted: string[] = [];
    const names = ['claimed', 'started', 'snoozed', 'retrying', 'completed', 'failed', 'cancelled'] as const;
    for (const name of names) {
      execution.on(name, () => JSON.parse(''));
      execution.on(name, () => emitted.push(name));
    }
    execution.on('started', () => emitted.push('removed'))();
    for (const retries of [1, 0]) {
      await tasks.enqueue('t', null, { retries });
      await execution.runDue({ until: getDateInHours(1) });
    }
    await tasks.cancel((await tasks.enqueue('t')).id);

    const attempts = ['snoozed', 'retrying', 'completed', 'failed'].flatMap((end) => ['claimed', 'started', end]);
    expect(emitted).toEqual([...attempts, 'cancelled']);
  });
});
