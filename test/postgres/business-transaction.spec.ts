import { expect, it } from '@jest/globals';
import { EntitySchema } from 'typeorm';
import { waitForAbort, getRejection, waitUntil } from '../support/expectations.ts';
import { describePostgres } from '../support/queue-app.ts';
import { COMPLETED, throwDeclined, DECLINED, Entry, createTaskRunner, type Work } from './ledger-app.ts';

const INSERT = 'INSERT INTO ledger (entry) VALUES ($1)';
const failedWith = (message: RegExp) => ({ status: 'ERROR', errorMessage: expect.stringMatching(message) });

describePostgres("a handler's database work", (store) => {
  it('commits or rolls back atomically, however it accesses the DataSource', async () => {
    const run = await createTaskRunner(store);
    const extended = run.app.service.entries.extend({});
    const existingBuilder = run.app.service.entries.createQueryBuilder().insert();
    const writeEveryWay: Work = async ({ entries, manager, dataSource, writeEntry }, task) => {
      const runner = dataSource.createQueryRunner('slave');
      await Promise.all([
        entries.save({ entry: 'repository' }),
        extended.insert({ entry: 'custom repository' }),
        manager.save(Entry, { entry: 'manager' }),
        writeEntry('task.manager', task.manager),
        existingBuilder.values({ entry: 'query builder' }).execute(),
        dataSource.query(INSERT, ['query']),
        dataSource.sql`INSERT INTO ledger (entry) VALUES (${'tag'})`,
        dataSource.transaction((nested) => writeEntry('transaction', nested)),
        runner.query(INSERT, ['runner']),
        runner.connect().then((client) => client.query(INSERT, ['client'])),
      ]);
      await runner.release();
      return [await entries.count(), (await store.readLedger()).length];
    };

    expect(await run(async (...args) => [await writeEveryWay(...args), await throwDeclined()])).toMatchObject(DECLINED);
    expect(await store.readLedger()).toEqual([]);
    expect(await run(writeEveryWay)).toMatchObject({ ...COMPLETED, result: [10, 0] });
    expect(await store.readLedger()).toHaveLength(10);
  });

  it('includes the cascades of save()', async () => {
    const id = { type: Number, primary: true, generated: true } as const;
    const entities = [
      new EntitySchema<any>({
        name: 'cart',
        columns: { id },
        relations: { lines: { type: 'one-to-many', target: 'line', inverseSide: 'cart', cascade: true } },
      }),
      new EntitySchema<any>({
        name: 'line',
        columns: { id, sku: { type: 'text' } },
        relations: { cart: { type: 'many-to-one', target: 'cart' } },
      }),
    ];
    const run = await createTaskRunner(store, { typeorm: { entities, synchronize: true } });
    const save = (sku) => run.app.service.manager.save('cart', { lines: [{ sku }, { sku }] });

    expect(await run(() => save('undone').then(throwDeclined))).toMatchObject(DECLINED);
    expect(await run(() => save('kept'))).toMatchObject(COMPLETED);
    expect(await run.app.service.manager.find<any>('cart', { relations: { lines: true } })).toMatchObject([
      { lines: [{ sku: 'kept' }, { sku: 'kept' }] },
    ]);
  });

  it('loses only the work of a nested transaction that fails, among parallel ones', async () => {
    const run = await createTaskRunner(store);
    const task = await run(async ({ dataSource, entries, writeEntry }) => {
      const runNested = (name, end) =>
        dataSource.transaction(async (manager) => {
          await writeEntry(`${name} given`, manager);
          await writeEntry(`${name} injected`);
          await manager.transaction(() => writeEntry(`${name} inner`).then(throwDeclined)).catch(() => {});
          await end();
        });
      await Promise.allSettled([
        runNested('a', throwDeclined),
        entries.save({ entry: 'beside' }),
        runNested('b', () => {}),
        runNested('c', () => dataSource.query('SELECT 1/0')),
      ]);
    });

    expect(task).toMatchObject(COMPLETED);
    expect((await store.readLedger()).sort()).toEqual(['b given', 'b injected', 'beside']);
  });

  it("treats a query runner's transaction as a savepoint", async () => {
    const run = await createTaskRunner(store);
    const runManually: Work = async ({ dataSource, writeEntry }) => {
      await writeEntry('before');
      for (const end of ['rollbackTransaction', 'commitTransaction'] as const) {
        const runner = dataSource.createQueryRunner();
        await runner.startTransaction();
        await writeEntry(end, runner.manager);
        await runner[end]();
        await runner.release();
      }
    };

    expect(await run(async (...args) => [await runManually(...args), await throwDeclined()])).toMatchObject(DECLINED);
    expect(await run(runManually)).toMatchObject(COMPLETED);
    expect(await store.readLedger()).toEqual(['before', 'commitTransaction']);
  });

  it('fails, commits nothing and names the fix when it misuses its transaction', async () => {
    const run = await createTaskRunner(store);
    const { dataSource, writeEntry } = run.app.service;
    const queryIgnoringError = (sql) => dataSource.query(sql).catch(() => {});
    const startRunner = async () => {
      const runner = dataSource.createQueryRunner();
      await runner.startTransaction();
      return runner;
    };
    const rollBackAfter = async (write) => {
      const runner = await startRunner();
      await write();
      await runner.rollbackTransaction().catch(() => {});
    };
    const cases: Array<[Work, RegExp]> = [
      [() => queryIgnoringError('COMMIT'), /may not send COMMIT/],
      [() => queryIgnoringError("SELECT ';'; -- done\n end"), /may not send END/],
      [() => queryIgnoringError('rollback').then(() => writeEntry('after')), /may not send ROLLBACK/],
      [(_, task) => task.manager.queryRunner!.commitTransaction(), /has started no transaction/],
      [() => queryIgnoringError('SELECT 1/0'), /went on after an SQL error.*division by zero/],
      [() => dataSource.transaction('SERIALIZABLE', async () => {}), /Set isolation: 'SERIALIZABLE'/],
      [async () => void (await startRunner()), /transaction open. Commit it/],
      [() => startRunner().then(startRunner), /Two query runners/],
      [() => rollBackAfter(() => writeEntry('beside')), /also undid writes/],
      [() => rollBackAfter(() => run.app.tasks.enqueue('beside')), /also undid writes/],
      [() => void queryIgnoringError('SELECT pg_sleep(30)'), /Await it/],
    ];
    for (const [work, message] of cases) {
      const task = await run(async (...args) => {
        await writeEntry('undone');
        await work(...args);
        await new Promise(setImmediate);
      });
      expect(task).toMatchObject(failedWith(message));
    }

    expect(await run(() => writeEntry('kept'))).toMatchObject(COMPLETED);
    expect(await store.readLedger()).toEqual(['kept']);
  });

  it('fails on a deferred constraint, and the next task on that connection still rolls back', async () => {
    await store.query('ALTER TABLE ledger ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED');
    const run = await createTaskRunner(store, { options: { maxConnections: 1 } });
    const finished = await Promise.all([
      run(({ writeEntry }) => writeEntry('twice').then(() => writeEntry('twice'))),
      run(({ writeEntry }) => writeEntry('undone').then(throwDeclined)),
      run(({ writeEntry }) => writeEntry('kept')),
    ]);

    expect(finished).toMatchObject([failedWith(/duplicate key/), DECLINED, COMPLETED]);
    expect(await store.readLedger()).toEqual(['kept']);
  });

  it('is rejected through every handle after a timeout, and its statement is terminated', async () => {
    const run = await createTaskRunner(store, { options: { maxConnections: 1 } }, { timeout: '1s' });
    const [release, lateErrors] = [Promise.withResolvers<void>(), Promise.withResolvers<any[]>()];
    const timedOut = await run(async ({ dataSource, entries, writeEntry }, task) => {
      const client = await dataSource.createQueryRunner().connect();
      await writeEntry('undone');
      await Promise.allSettled([dataSource.query('SELECT pg_sleep(100)'), waitForAbort(task.signal), release.promise]);
      const writes = [
        entries.save({ entry: 'late' }),
        writeEntry('late', task.manager),
        client.query(INSERT, ['late']),
        dataSource.transaction(() => writeEntry('late')),
      ];
      lateErrors.resolve(await Promise.all(writes.map(getRejection)));
    });
    const next = await run(async ({ writeEntry }) => {
      await writeEntry('kept');
      release.resolve();
      await lateErrors.promise;
    });

    expect([timedOut, next]).toMatchObject([failedWith(/timed out/), COMPLETED]);
    expect((await lateErrors.promise).map(({ code }) => code)).toEqual(Array(4).fill('ATTEMPT_ENDED'));
    expect(await store.readLedger()).toEqual(['kept']);
    const sleeping = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    await waitUntil(async () => (await store.query(sleeping)).length === 0);
  });

  it('runs again when its backend is terminated during or between statements, and leaves no broken connection', async () => {
    const run = await createTaskRunner(store, { options: { maxConnections: 1 } });
    let calls = 0;
    const task = await run(async ({ dataSource, writeEntry }) => {
      const [{ pid }] = await dataSource.query('SELECT pg_backend_pid() AS pid');
      await writeEntry(`call ${++calls}`);
      if (calls === 1) await dataSource.query('SELECT pg_terminate_backend($1)', [pid]).catch(() => {});
      if (calls === 2) await store.query('SELECT pg_terminate_backend($1, 10000)', [pid]);
    });

    expect(task).toMatchObject({ ...COMPLETED, retryCount: 0 });
    expect(await Promise.all(Array.from({ length: 10 }, () => run.app.service.entries.count()))).toEqual(
      Array(10).fill(1),
    );
    expect(await store.readLedger()).toEqual(['call 3']);
  });

  it('runs at the isolation of its index type, and holds no connection until its first statement', async () => {
    const getIsolation = async (_, task) =>
      (await task.manager.query('SHOW transaction_isolation'))[0].transaction_isolation;
    const [idle, finish] = [Promise.withResolvers<unknown>(), Promise.withResolvers<void>()];
    const { tasks } = await store.boot({
      options: { maxConnections: 1 },
      handlers: {
        strict: [{ isolation: 'serializable' }, getIsolation],
        plain: getIsolation,
        idle(_, task) {
          idle.resolve(task.manager);
          return finish.promise;
        },
      },
    });
    await tasks.enqueue('idle');
    await idle.promise;
    const enqueued = await tasks.enqueueMany(['strict', 'plain', 'strict', 'plain'].map((type) => ({ type })));
    const results = await Promise.all(enqueued.map(async ({ id }) => (await tasks.waitFor(id)).result));
    finish.resolve();

    expect(results).toEqual(['serializable', 'read committed', 'serializable', 'read committed']);
  });

  it('runs again after a serialization failure, without using a retry', async () => {
    const run = await createTaskRunner(store, {}, { isolation: 'SERIALIZABLE' });
    const counted = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    const countAndWrite = (index) =>
      run(async ({ entries, writeEntry }) => {
        const count = await entries.count();
        counted[index]!.resolve();
        await Promise.all(counted.map(({ promise }) => promise));
        await writeEntry(`after ${count}`);
      });

    expect(await Promise.all([countAndWrite(0), countAndWrite(1)])).toMatchObject(
      [0, 1].map(() => ({ ...COMPLETED, retryCount: 0 })),
    );
    expect(await store.readLedger()).toEqual(['after 0', 'after 1']);
  });

  it('streams its index writes, and can write for each row or leave early', async () => {
    const run = await createTaskRunner(store, {}, { timeout: '20s' });
    const task = await run(async ({ dataSource, entries }) => {
      await dataSource.query("INSERT INTO ledger (entry) SELECT 'new' FROM generate_series(1, 300)");
      const streamRows = () =>
        entries.createQueryBuilder().select('n').where('entry = :e', { e: 'new' }).orderBy('n').stream();
      for await (const row of await streamRows()) if (row.n === 3) break;
      for await (const { n } of await streamRows()) await entries.update(n, { entry: 'seen' });
      const changed = await dataSource.createQueryRunner().stream("UPDATE ledger SET entry = entry || '!' RETURNING n");
      const { length } = await changed.toArray();
      for await (const { n } of await entries.createQueryBuilder().select('n').stream()) if (n > 0) return length;
      return 'no rows';
    });
    const broken = await run(async ({ dataSource }) =>
      (await dataSource.createQueryRunner().stream('SELECT x')).toArray(),
    );

    expect([task, broken]).toMatchObject([{ ...COMPLETED, result: 300 }, failedWith(/"x" does not exist/)]);
    expect(await store.readLedger()).toEqual(Array(300).fill('seen!'));
  });

  it("defers subscribers' commit events until the business transaction commits", async () => {
    const run = await createTaskRunner(store);
    const events: string[] = [];
    run.app.service.dataSource.subscribers.push({
      afterInsert: ({ manager, entity }) => manager.query(INSERT, [`audit of ${entity.entry}`]),
      afterTransactionCommit: async ({ manager }) => void events.push(`commit of ${await manager.count(Entry)} rows`),
      afterTransactionRollback: () => void events.push('rollback'),
    });
    const save = (entry) => run.app.service.dataSource.transaction((manager) => manager.save(Entry, { entry }));

    expect(await run(() => save('undone').then(throwDeclined))).toMatchObject(DECLINED);
    expect(await run(() => save('kept').then(() => [...events]))).toMatchObject({ result: ['rollback'] });
    expect(events).toEqual(['rollback', 'commit of 2 rows']);
    expect(await store.readLedger()).toEqual(['kept', 'audit of kept']);
  });

  it('lets 25 handlers on a pool of 10 each use a second connection', async () => {
    const run = await createTaskRunner(store);
    const finished = await Promise.all(
      Array.from({ length: 25 }, () =>
        run(async ({ writeEntry }, task) => {
          await writeEntry('undone');
          task.progress(1);
          await task.outsideTransaction((manager) => writeEntry('given', manager));
          await task.outsideTransaction(() => writeEntry('injected'));
          await throwDeclined();
        }),
      ),
    );

    expect(finished).toMatchObject(Array(25).fill(DECLINED));
    expect((await store.readLedger()).sort()).toEqual([...Array(25).fill('given'), ...Array(25).fill('injected')]);
  });
});
