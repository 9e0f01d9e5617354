import { expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { taskQueueMigrations } from 'nestjs-task-queue/migrations';
import { DataSource } from 'typeorm';
import { queryOnce } from '../support/index.ts';
import { describeAnyPostgres, describePostgres } from '../support/queue-app.ts';
import { Entry } from './ledger-app.ts';

const handlers = { echo: (payload) => payload };

describePostgres('the schema', (store) => {
  store.useEmptyDatabase();

  it('is created once when ten instances boot on an empty database', async () => {
    // @nestjs/typeorm warns of several default DataSources in one process.
    Logger.overrideLogger(false);
    const apps = await Promise.all(Array.from({ length: 10 }, () => store.boot({ options: { worker: false } })));
    const enqueued = await Promise.all(apps.map(({ tasks }) => tasks.enqueue('t')));

    expect(new Set(enqueued.map(({ id }) => id)).size).toBe(10);
    expect(await store.query('SELECT FROM task_queue.installation')).toHaveLength(1);
  });

  it('needs no DDL rights at later boots', async () => {
    await (await store.boot()).close();
    const url = new URL(store.url);
    const role = (url.username = `${url.pathname.slice(1)}_app`);
    url.password = 'secret';
    await store.query(`CREATE ROLE ${role} LOGIN PASSWORD 'secret';
      GRANT USAGE ON SCHEMA task_queue TO ${role};
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA task_queue, public TO ${role};
      GRANT USAGE ON ALL SEQUENCES IN SCHEMA task_queue, public TO ${role}`);
    await expect(queryOnce(url.href, 'CREATE TABLE task_queue.t ()')).rejects.toThrow(/permission denied/);
    const { tasks } = await store.boot({
      url: url.href,
      handlers: { write: (entry, task) => store.write(task, entry) },
    });
    await tasks.waitFor((await tasks.enqueue('write', 'ran', { uniqueKey: 1, uniqueFor: '1h' })).id);

    expect(await store.readLedger()).toEqual(['ran']);
  });

  it.each(['public', 'My-Queue'])('can be %s, and is not changed by synchronize: true', async (schema) => {
    const setup = { options: { schema }, typeorm: { synchronize: true, entities: [Entry] } };
    const { id } = await (await store.boot(setup)).tasks.enqueue('echo', 5, { uniqueKey: 1 });
    const { tasks } = await store.boot({ ...setup, handlers });

    expect(await tasks.waitFor(id)).toMatchObject({ result: 5 });
    expect(await store.query("SELECT FROM pg_namespace WHERE nspname = 'task_queue'")).toEqual([]);
  });

  it('is only checked with migrate: false, and comes from taskQueueMigrations()', async () => {
    const setup = { options: { migrate: false, schema: 'jobs' }, handlers };
    const createMismatch = (fix) => ({ code: 'SCHEMA_MISMATCH', message: expect.stringMatching(fix) });
    await expect(store.boot(setup)).rejects.toMatchObject(createMismatch(/npx nestjs-task-queue migrate/));

    const migrations = taskQueueMigrations({ schema: 'jobs' });
    const { tasks, nest } = await store.boot({ ...setup, typeorm: { migrations, migrationsRun: true } });
    expect(await tasks.waitFor((await tasks.enqueue('echo', 5)).id)).toMatchObject({ result: 5 });
    expect(await nest.get(DataSource).runMigrations()).toEqual([]);
    await expect(nest.get(DataSource).undoLastMigration()).rejects.toThrow(/would delete tasks/);

    await store.query('UPDATE jobs.installation SET version = version + 1, min_version = version + 1');
    await expect(store.boot({ options: { schema: 'jobs' } })).rejects.toMatchObject(createMismatch(/Upgrade/));
  });
});

describeAnyPostgres('the queue with one connection at a time', (store) => {
  store.useEmptyDatabase();

  const setup = { options: { worker: false, concurrency: 1, notify: false }, typeorm: { poolSize: 1 } };

  it('runs what a trigger enqueued with task_queue.enqueue, if its statement commits', async () => {
    const { tasks, execution } = await store.boot({ ...setup, handlers });
    await store.query(`CREATE FUNCTION enqueue_echo() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM task_queue.enqueue('echo', to_jsonb(NEW), unique_key => NEW.entry, ref_table => 'ledger', ref_id => 'all');
        RETURN NEW;
      END $$;
      CREATE TRIGGER enqueue_echo AFTER INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION enqueue_echo()`);
    await store.query("INSERT INTO ledger (entry) VALUES ('한글'), ('한글'), ('other')");
    await store.query("BEGIN; INSERT INTO ledger (entry) VALUES ('rolled back'); ROLLBACK");
    await execution.runDue();

    expect((await tasks.findByRef({ table: 'ledger', id: 'all' })).map(({ result }) => result)).toEqual([
      { n: 1, entry: '한글' },
      { n: 3, entry: 'other' },
    ]);
  });

  it('rejects invalid arguments of task_queue.enqueue by name', async () => {
    await store.boot(setup);
    for (const [args, message] of [
      ["' '", /type must be/],
      ["'t', to_jsonb(repeat('x', 1048576))", /payload is larger/],
      ["'t', run_at => 'infinity'", /run_at must be/],
      ["'t', retries => -1", /retries must be/],
      ["'t', ref_id => '1'", /given together/],
      ["'t', unique_key => ''", /unique_key/],
    ] as const) {
      await expect(store.query(`SELECT task_queue.enqueue(${args})`)).rejects.toThrow(message);
    }
    expect(await store.query('SELECT id FROM task_queue.task')).toEqual([]);
  });

  it('enqueues in transactions, commits, rolls back, retries and cancels', async () => {
    const { tasks, execution, transaction } = await store.boot({
      ...setup,
      handlers: {
        async write(failureCount, task) {
          await store.write(task, `${failureCount} failures`);
          if (task.attempt <= failureCount) throw new Error('declined');
        },
      },
    });
    const items = [0, 1, 2, 3].map((payload) => ({ type: 'write', payload, retries: 1, ref: { table: 't', id: 1 } }));
    const rolledBack = transaction((options) => tasks.enqueueMany(items, options).then(() => JSON.parse('')));
    await expect(rolledBack).rejects.toThrow(/JSON/);
    await tasks.cancel((await transaction((options) => tasks.enqueueMany(items, options)))[3]!.id);
    await execution.runDue({ until: new Date(Date.now() + 60_000) });

    const statuses = (await tasks.findByRef({ table: 't', id: 1 })).map(({ status }) => status);
    expect(statuses).toEqual(['COMPLETED', 'COMPLETED', 'ERROR', 'CANCELLED']);
    expect(await store.readLedger()).toEqual(['0 failures', '1 failures']);
  });
});
