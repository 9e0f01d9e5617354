import { afterEach, expect, it } from '@jest/globals';
import pg from 'pg';
import { getDateInHours, waitUntil } from '../support/expectations.ts';
import { describePostgres, type TestStore } from '../support/queue-app.ts';

const { builtins } = pg.types;
const TYPE_OIDS = [builtins.INT8, builtins.INT4, builtins.BOOL, builtins.JSON, builtins.TEXT, builtins.TIMESTAMPTZ];
const parsers = TYPE_OIDS.map((oid) => pg.types.getTypeParser(oid));

async function expectWorkingQueue(store: TestStore, setup = {}) {
  const { tasks, transaction } = await store.boot({
    ...setup,
    handlers: {
      async t(payload, task) {
        await store.write(task, `attempt ${task.attempt}`);
        if (task.attempt === 1) throw new Error('declined');
        return payload;
      },
    },
    options: { defaults: { retries: 1, backoff: 0 } },
  });
  const runAt = new Date('2040-07-01T00:00:00.5Z');
  const later = await transaction((options) => tasks.enqueue('t', 1, { ...options, runAt, uniqueKey: 'k' }));
  const task = await tasks.waitFor((await tasks.enqueue('t', { n: 1 }, { delay: 200 })).id);

  expect(task).toMatchObject({ status: 'COMPLETED', result: { n: 1 }, retryCount: 1 });
  expect(task.startedAt!.getTime() - task.createdAt.getTime()).toBeGreaterThanOrEqual(200);
  expect(Math.abs(task.finishedAt!.getTime() - Date.now())).toBeLessThan(600_000);
  expect(await transaction((options) => tasks.get(later.id, options))).toMatchObject({ status: 'PENDING', runAt });
  await tasks.reschedule(later.id, { local: '2041-01-01 09:00', timeZone: 'Asia/Seoul' });
  expect(await tasks.cancel({ type: 't', uniqueKey: 'k' })).toEqual({ cancelled: 1 });
  expect(await tasks.get(later.id)).toMatchObject({ runAt: new Date('2041-01-01T00:00Z') });
}

describePostgres("the app's and the database's settings", (store) => {
  store.useEmptyDatabase();

  const setDefault = (setting) => store.query(`ALTER DATABASE ${new URL(store.url).pathname.slice(1)} SET ${setting}`);
  const resetParsers = () => TYPE_OIDS.forEach((oid, index) => pg.types.setTypeParser(oid, parsers[index]));
  afterEach(resetParsers);

  it("do not matter: pg's type parsers", async () => {
    for (const oid of TYPE_OIDS) pg.types.setTypeParser(oid, (text) => (oid === builtins.TEXT ? text : { text }));
    await expectWorkingQueue(store);
    resetParsers();
    expect(await store.readLedger()).toEqual(['attempt 2']);
  });

  it('do not matter: time zones, and styles of dates and strings', async () => {
    await setDefault("timezone = 'America/St_Johns'");
    await setDefault("datestyle = 'German, DMY'");
    await setDefault("intervalstyle = 'sql_standard'");
    await setDefault('standard_conforming_strings = off');
    await expectWorkingQueue(store, { typeorm: { extra: { options: '-c timezone=Pacific/Kiritimati' } } });
  });

  it('do not matter: SERIALIZABLE as the default isolation', async () => {
    await setDefault('default_transaction_isolation = serializable');
    await Promise.all([store.boot(), store.boot(), expectWorkingQueue(store)]);
    expect(await store.readLedger()).toEqual(['attempt 2']);
  });

  it('do not make a request that waited for a row fail with a serialization error', async () => {
    await setDefault('default_transaction_isolation = serializable');
    const { tasks, transaction } = await store.boot();
    const debounce = { key: 'k', wait: '1h' };
    const [a, b] = await tasks.enqueueMany([{ type: 't' }, { type: 't' }, { type: 't', debounce }]);
    const calls = await transaction(async ({ manager }) => {
      await manager!.query('UPDATE task_queue.task SET priority = 1');
      const waiting = [
        tasks.cancel(a!.id),
        tasks.reschedule(b!.id, getDateInHours(1)),
        tasks.enqueueMany([{ type: 't', debounce }]),
      ];
      const blocked = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
      await waitUntil(async () => (await store.query(blocked)).length === 3);
      return { all: Promise.all(waiting) };
    });

    expect(await calls.all).toMatchObject([{ cancelled: 1 }, undefined, [{ created: false }]]);
  });
});
