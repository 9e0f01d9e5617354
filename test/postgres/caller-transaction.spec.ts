import { expect, it } from '@jest/globals';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { z } from 'zod';
import { afterFile } from '../support/index.ts';
import { getRejection, waitUntil } from '../support/expectations.ts';
import { describePostgres } from '../support/queue-app.ts';
import { bootLedgerApp, throwDeclined } from './ledger-app.ts';

const WITHOUT_WORKER = { options: { worker: false } };
const ref = { table: 'order', id: 7 };

describePostgres("an enqueue and the caller's transaction", (store) => {
  it('does not autocommit when it is queued behind the ROLLBACK of its transaction', async () => {
    const payload = z.any().refine(() => new Promise((resolve) => process.nextTick(resolve, true)));
    const { tasks, transaction } = await store.boot({ ...WITHOUT_WORKER, handlers: { t: [{ payload }, () => {}] } });
    let lateEnqueue!: Promise<unknown>;
    await getRejection(
      transaction((options) =>
        Promise.all([(lateEnqueue = tasks.enqueue('t', 1, { ...options, ref })), throwDeclined()]),
      ),
    );

    expect(await getRejection(lateEnqueue)).toMatchObject({
      field: 'manager',
      message: expect.stringMatching(/has ended/),
    });
    expect(await tasks.findByRef(ref)).toEqual([]);
    await transaction((options) => tasks.enqueue('t', 2, { ...options, ref }));
    expect(await tasks.findByRef(ref)).toHaveLength(1);
  });

  it('rejects the manager of an ended transaction, or of another DataSource', async () => {
    const { tasks, transaction } = await store.boot(WITHOUT_WORKER);
    const ended = await transaction(async (options) => options);
    const { manager } = new DataSource({ type: 'postgres', url: store.url });

    await expect(tasks.enqueue('t', 1, ended)).rejects.toThrow(/has ended. Await/);
    await expect(tasks.enqueue('t', 1, { manager })).rejects.toThrow(/another DataSource/);
  });

  it('follows savepoints and manual transactions, and wakes a worker without the tick', async () => {
    const { tasks, service } = await bootLedgerApp(store, WITHOUT_WORKER);
    await store.boot({ options: { cron: '0 0 1 1 *' }, handlers: { note: (entry, task) => store.write(task, entry) } });
    const runner = service.dataSource.createQueryRunner();
    await runner.startTransaction();
    await getRejection(
      runner.manager.transaction((manager) => tasks.enqueue('note', 'undone', { manager }).then(throwDeclined)),
    );
    const { id } = await runner.manager.transaction((manager) => tasks.enqueue('note', 'kept', { manager }));
    await runner.commitTransaction();
    await runner.release();
    await tasks.waitFor(id);

    expect(await store.readLedger()).toEqual(['kept']);
  });

  it('fails individually when the database rejects it in a coalesced INSERT', async () => {
    const { tasks } = await store.boot(WITHOUT_WORKER);
    await store.query("ALTER TABLE task_queue.task ADD CHECK (payload <> '13')");
    const calls = await Promise.allSettled(Array.from({ length: 30 }, (_, n) => tasks.enqueue('t', n)));

    expect(calls.flatMap(({ status }, n) => (status === 'rejected' ? [n] : []))).toEqual([13]);
    expect(await store.query('SELECT FROM task_queue.task')).toHaveLength(29);
  });

  it('shares one commit with concurrent callers, and does not wait for their uncommitted keys', async () => {
    const { tasks, transaction } = await store.boot(WITHOUT_WORKER);
    await Promise.all(Array.from({ length: 50 }, () => tasks.enqueue('t')));
    expect(await store.query('SELECT DISTINCT xmin::text FROM task_queue.task')).toHaveLength(1);

    const { owner, duplicate } = await transaction(async (options) => {
      const held = await tasks.enqueue('t', 1, { ...options, uniqueKey: 'held' });
      const waiting = tasks.enqueue('t', 2, { uniqueKey: 'held' });
      await Promise.all([tasks.enqueue('t', 3, { uniqueKey: 'free' }), tasks.enqueue('t', 4)]);
      return { owner: held, duplicate: waiting };
    });
    expect(await duplicate).toEqual({ id: owner.id, created: false });
  });

  it("sends NOTIFY only from the queue's own connections", async () => {
    const listener = new pg.Client(store.url).on('error', () => {});
    await listener.connect();
    afterFile(() => listener.end());
    const senderPids: number[] = [];
    listener.on('notification', ({ processId }) => senderPids.push(processId));
    await listener.query('LISTEN "task_queue:task_queue"');
    const [pids, done] = [new Set<number>(), Promise.withResolvers<void>()];
    const writeAll = async (manager) => {
      pids.add((await manager.query('SELECT pg_backend_pid() AS pid'))[0].pid);
      const { id } = await tasks.enqueue('other', 1, { manager });
      await tasks.enqueueMany([{ type: 'other', delay: '1h', uniqueKey: id }], { manager });
      await tasks.reschedule(id, new Date(), { manager });
      await tasks.cancel(id, { manager });
    };
    const { tasks, transaction } = await store.boot({
      handlers: { t: (_, task) => writeAll(task.manager).then(() => task.afterCommit(done.resolve)) },
    });
    await transaction(({ manager }) => writeAll(manager).then(() => tasks.enqueue('t', 1, { manager })));
    await done.promise;
    await waitUntil(() => senderPids.length >= 2);
    await listener.query('SELECT');

    expect(senderPids.filter((pid) => pids.has(pid))).toEqual([]);
  });
});
