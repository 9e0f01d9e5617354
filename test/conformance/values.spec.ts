import { afterEach, expect, it, jest } from '@jest/globals';
import * as fc from 'fast-check';
import { getDateInHours } from '../support/expectations.ts';
import { describeStores } from '../support/queue-app.ts';

const EDGE_CASE_TEXT = `nul\0 lone\ud83d emoji😀 한글 '"\\ \\u0000 $1 $$ \n\r\t\u2028 */ ;COMMIT; <b>`;
const EDGE_CASE_PAYLOADS = [
  EDGE_CASE_TEXT,
  JSON.parse('{"__proto__":{"admin":true},"$set":{"a.b":1},"":0,"\\u0000":"key","constructor":1,"z":1,"a":2}'),
  [1e308, 5e-324, 2 ** 53, 0.1, -1],
  JSON.parse('['.repeat(64) + ']'.repeat(64)),
  'x'.repeat(1024 * 1024 - 2),
  null,
  '',
  0,
  false,
  [],
  {},
  'null',
  '\\N',
];

describeStores('values', (store) => {
  afterEach(() => void jest.useRealTimers());

  async function expectRoundTrips(payloads: unknown[]) {
    const { tasks, execution, transaction } = await store.boot({
      options: { worker: false },
      handlers: {
        echo: (payload) => payload,
        async commit(payload, task) {
          task.progress(payload);
          await store.write(task, 'ran');
          return payload;
        },
      },
    });
    const enqueued = [
      await Promise.all(payloads.map((payload) => tasks.enqueue('echo', payload))),
      await transaction((transactionOptions) =>
        tasks.enqueueMany(
          payloads.map((payload, n) => ({ type: 'commit', payload, uniqueKey: n })),
          transactionOptions,
        ),
      ),
    ];
    await execution.runDue();
    for (const [n, payload] of payloads.entries()) {
      const [echo, commit] = await Promise.all(enqueued.map((list) => tasks.get(list[n]!.id)));
      const stored = [echo!.payload, echo!.result, commit!.payload, commit!.result, commit!.progress];
      expect([echo!.status, commit!.status]).toEqual(['COMPLETED', 'COMPLETED']);
      for (const value of stored) expect(JSON.stringify(value)).toBe(JSON.stringify(payload));
    }
  }

  it('keeps edge-case payloads, results and progress unchanged', () => expectRoundTrips(EDGE_CASE_PAYLOADS));

  it('keeps any JSON unchanged', async () =>
    expectRoundTrips(await fc.sample(fc.jsonValue({ stringUnit: 'binary', maxDepth: 4 }), { seed: 1, numRuns: 100 })));

  it('keeps edge-case names unchanged', async () => {
    const names = [`a'b"c\\`, '$1 $set', 'a.b,{c}', 'NULL', '한글😀', '*/;COMMIT--', '__proto__'];
    const describeTask = (_, { type, group, ref }) => ({ type, group, ref });
    const { tasks } = await store.boot({ handlers: Object.fromEntries(names.map((name) => [name, describeTask])) });
    for (const name of names) {
      const ref = { table: name, id: name };
      const { id } = await tasks.enqueue(name, null, { uniqueKey: name, group: name, ref });
      await tasks.waitFor(id);
      expect(await tasks.findByRef(ref)).toMatchObject([{ key: name, result: { type: name, group: name, ref } }]);
    }
  });

  it('records sanitized, truncated text for any thrown value', async () => {
    const unreadable = new Proxy({}, { get: () => JSON.parse('') });
    const cases: Array<[unknown, string]> = [
      [new Error(EDGE_CASE_TEXT), EDGE_CASE_TEXT.replace('\0', '\uFFFD').replace('\ud83d ', '\uFFFD ')],
      [new Error('x'.repeat(5_000_000)), `${'x'.repeat(1_999)}…`],
      [new Error('😀'.repeat(2_000)), `${'😀'.repeat(999)}\uFFFD…`],
      [new RangeError(''), 'RangeError'],
      [new AggregateError([new Error('refused')]), 'refused'],
      ['plain text', 'plain text'],
      [undefined, 'undefined'],
      [null, 'null'],
      [{ status: 502 }, '{ status: 502 }'],
      [unreadable, 'The handler threw a value that cannot be read'],
    ];
    const { tasks } = await store.boot({
      handlers: {
        async fail(n, task) {
          await store.write(task, 'undone');
          throw cases[n]![0];
        },
      },
    });
    const enqueued = await tasks.enqueueMany(cases.map((_, payload) => ({ type: 'fail', payload })));
    const finished = await Promise.all(enqueued.map(({ id }) => tasks.waitFor(id)));

    expect(finished.map(({ errorMessage }) => errorMessage)).toEqual(cases.map(([, text]) => text));
    expect(await store.readLedger()).toEqual([]);
  });

  it('stores any instant to the millisecond', async () => {
    const { tasks } = await store.boot({ options: { worker: false } });
    const range = { min: new Date(0), max: new Date('9999-12-31Z'), noInvalidDate: true };
    const dates = await fc.sample(fc.date(range), { seed: 2, numRuns: 100 });
    const ref = { table: 'dates', id: 1 };
    await tasks.enqueueMany(dates.map((runAt) => ({ type: 't', runAt, ref })));

    expect((await tasks.findByRef(ref)).map(({ runAt }) => runAt)).toEqual(dates);
  });

  it("uses the database's clock when the app's is ten minutes ahead", async () => {
    const realNow = Date.now();
    jest.useFakeTimers({
      now: realNow + 600_000,
      advanceTimers: true,
      doNotFake: [
        ...(['hrtime', 'nextTick', 'performance', 'queueMicrotask', 'setImmediate', 'clearImmediate'] as const),
        ...(['setInterval', 'clearInterval', 'setTimeout', 'clearTimeout'] as const),
      ],
    });
    const { tasks } = await store.boot({ handlers: { t() {} } });
    const notDue = await tasks.enqueue('t', null, { runAt: new Date(realNow + 300_000) });
    const sentAt = performance.now();
    const task = await tasks.waitFor((await tasks.enqueue('t', null, { delay: '0.7s' })).id);

    expect(performance.now() - sentAt).toBeGreaterThanOrEqual(699);
    expect(task.runAt.getTime() - task.createdAt.getTime()).toBe(700);
    expect(task.startedAt!.getTime()).toBeGreaterThanOrEqual(task.runAt.getTime());
    expect(await tasks.get(notDue.id)).toMatchObject({ status: 'PENDING' });
  });

  it('does not expire early for a delay or a timeout of 40 days', async () => {
    const { tasks, execution } = await store.boot({
      handlers: { t: [{ timeout: '40d' }, () => new Promise((resolve) => setTimeout(resolve, 30))] },
    });
    const { id } = await tasks.enqueue('t', null, { delay: '40d' });
    expect(await tasks.waitFor((await tasks.enqueue('t')).id)).toMatchObject({ status: 'COMPLETED' });
    await execution.runDue({ until: getDateInHours(39 * 24) });
    expect(await tasks.get(id)).toMatchObject({ status: 'PENDING' });

    await execution.runDue({ until: getDateInHours(41 * 24) });
    expect(await tasks.get(id)).toMatchObject({ status: 'COMPLETED' });
  });
});
