import { expect, it } from '@jest/globals';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { fillPostgres } from '../../bench/scenarios/admin/fill-postgres.ts';
import { listTasks } from '../../src/admin/task-pagination.ts';
import { createAdminStore } from '../../src/stores/postgres/admin/admin.store.ts';
import { checkVacuum } from '../../src/stores/postgres/admin/diagnose.ts';
import { queryTextRows } from '../../src/stores/postgres/driver/sql-executor.ts';
import { afterFile, describeWith, usePostgres } from '../support/index.ts';
import { throwError, getIds, listAll, startApp } from './app.ts';

describeWith('postgres', 'the admin store on PostgreSQL', () => {
  const database = usePostgres();

  async function connect() {
    const client = new pg.Client({ connectionString: database.url, application_name: 'report' });
    await client.connect();
    afterFile(() => client.end());
    return client;
  }

  it("pages through a group's history by time, though its index has only the second", async () => {
    const app = await startApp(database, { schema: 'seconds' });
    // About seven tasks finish in each second, some at the same instant, and not in id order.
    await database.query(`INSERT INTO seconds.history
        (id, run_at, created_at, finished_at, priority, claim, status, type, payload, group_key)
      SELECT n, now(), now(), '2026-01-01Z'::timestamptz + (n * 17 % 41 / 2 * 2) * interval '150 ms', 0, 1, 'COMPLETED',
        'job', 'null', 'g' FROM generate_series(1, 40) n`);
    const getExpectedIds = async (where: string) =>
      getIds(await database.query(`SELECT id FROM seconds.history WHERE ${where} ORDER BY finished_at DESC, id DESC`));
    const [from, to] = ['2026-01-01T00:00:01.5Z', '2026-01-01T00:00:04.2Z'];

    for (const limit of [1, 3, 7, 50]) {
      expect(getIds(await listAll(app, { group: 'g', limit }))).toEqual(await getExpectedIds('true'));
      expect(getIds(await listAll(app, { group: 'g', limit, from, to }))).toEqual(
        await getExpectedIds(`finished_at >= '${from}' AND finished_at < '${to}'`),
      );
    }
  });

  it('reads a bounded number of rows from large tables, whatever their statistics', async () => {
    const app = await startApp(database, { schema: 'task_queue' });
    const dataSource = app.app.get(DataSource);
    await fillPostgres(
      { query: (text, values) => dataSource.query(text, values) },
      { finishedCount: 150_000, waitingCount: 60_000 },
    );

    // The counters only grow within a transaction, so they are read just after each BEGIN and just before its COMMIT.
    let rowsRead = 0;
    const client = await connect();
    const counter = `SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid) * (relkind = 'r')::int) AS n
      FROM unnest($1::oid[], $2::text[]) AS c (oid, relkind)`;
    const [{ oids, kinds }] = await database.query(
      `SELECT array_agg(oid)::text AS oids, array_agg(relkind)::text AS kinds FROM pg_class WHERE relnamespace = 'task_queue'::regnamespace`,
    );
    const getRowsRead = async () => Number((await client.query(counter, [oids, kinds])).rows[0].n);
    const query = async (statement: any) => {
      if (statement === 'COMMIT') rowsRead += await getRowsRead();
      const result = await client.query(statement);
      if (String(statement).startsWith('BEGIN')) rowsRead -= await getRowsRead();
      return result;
    };
    const pool = { connect: async () => ({ query, on() {}, off() {}, release() {} }) };
    const store = createAdminStore({ quotedSchema: 'task_queue', notifier: { publish() {} } } as never, pool as never);

    const filters = [
      {},
      { status: ['COMPLETED', 'ERROR', 'CANCELLED'] },
      { type: 'type0' },
      { type: 'rare' },
      { type: 'absent' },
      { type: 'type0', status: ['ERROR'] },
      { refId: '44' },
      { group: 'tenant5', type: 'type0' },
      { group: 'absent' },
      { group: 'tenant5', status: ['ERROR'] },
      { status: ['PROCESSING'], type: 'type0' },
      { ids: ['5', '150005'] },
    ];
    const operations = {
      inspect: () => store.inspect('150005', 100),
      usage: () => store.getLimitUsage('type0', 'tenant5'),
      newestErrors: () => store.listNewestErrors({ perType: 2 }),
      timeline: () => store.getTimeline({ since: Date.now(), stepMs: 10_000, type: 'rare' }),
      remove: () => store.remove(['150005']),
      runNow: () => store.runNow(['150001']),
      async retry() {
        const candidates = await store.listRetryCandidates(['5', String(101 * ++retried)]);
        await store.requeue(candidates.map(({ id }) => ({ id, keepRunAt: false })));
      },
    };
    let retried = 0;
    // These are the statistics that vacuum leaves when it finds the tables empty.
    const markTablesEmpty = `UPDATE pg_class SET reltuples = 0, relpages = 100 WHERE relnamespace = 'task_queue'::regnamespace AND relkind IN ('r', 'i')`;
    for (const statistics of ['SELECT', 'ANALYZE', markTablesEmpty]) {
      await database.query(statistics);
      for (const filter of filters) {
        rowsRead = 0;
        await listTasks(store, filter as never, 50);
        expect({ filter, statistics, isBounded: rowsRead < 3_000 || rowsRead }).toEqual({
          filter,
          statistics,
          isBounded: true,
        });
      }
      for (const [name, work] of Object.entries(operations)) {
        rowsRead = 0;
        await work();
        expect({ name, statistics, isBounded: rowsRead < 3_000 || rowsRead }).toEqual({
          name,
          statistics,
          isBounded: true,
        });
      }
      rowsRead = 0;
      await store.countTasks();
      expect(rowsRead).toBeGreaterThan(10_000);
      expect(rowsRead).toBeLessThan(90_000);
    }

    const { total, types } = await app.admin.stats();
    expect(total.estimated).toEqual(expect.arrayContaining(['ready', 'completed']));
    expect(total.counts.completed / 145_545).toBeCloseTo(1, 1);
    expect(types).toHaveLength(201);
    expect(types[0]).toMatchObject({
      type: 'rare',
      counts: { ready: 18, scheduled: 2, completed: 18, error: 1 },
      estimated: [],
    });
  });

  it('rejects with WRONG_STATE for a key that an open transaction holds, and changes nothing', async () => {
    const app = await startApp(database, { handlers: { fail: throwError } });
    const id = await app.enqueueTask('fail', 1, { uniqueKey: 'k' });
    await app.runDue();
    await app.app.get(DataSource).transaction(async (manager) => {
      await app.enqueueTask('fail', 2, { uniqueKey: 'k', manager });
      await expect(app.admin.retry(id)).rejects.toMatchObject({
        code: 'WRONG_STATE',
        message: expect.stringContaining('locked'),
      });
    });
    expect((await listAll(app)).map(({ status }) => status)).toEqual(['PENDING', 'ERROR']);
  });

  it('names a transaction that holds back vacuum', async () => {
    const [holder, checker] = [await connect(), await connect()];
    const executor = { queryRows: (text: string) => queryTextRows(checker, text) };
    await holder.query('BEGIN ISOLATION LEVEL REPEATABLE READ');
    const { pid } = (await holder.query('SELECT pg_backend_pid() AS pid')).rows[0];
    expect((await checkVacuum(executor)).ok).toBe(true);
    expect(await checkVacuum(executor, 0)).toMatchObject({
      ok: false,
      message: expect.stringContaining(`process ${pid} (report)`),
    });
    await holder.query('ROLLBACK');
  });
});
