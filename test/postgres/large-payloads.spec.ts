import { expect, it } from '@jest/globals';
import { bootWithoutWorker } from '../support/admin-app.ts';
import { getDateIn, HOUR } from '../support/time.ts';
import { getIds } from '../support/tasks.ts';
import { waitUntil } from '../support/expectations.ts';
import { describePostgres } from '../support/queue-app.ts';

const createLargePayload = (marker: string) => `${marker} "\\\t\n`.repeat(1_000);
/**
 * As JSON, these are at the size limit and one byte over it, in one-byte and two-byte characters, over it only in
 * bytes, and far over it.
 */
const PAYLOADS = [
  'small',
  'a'.repeat(3_998),
  'b'.repeat(3_999),
  'é'.repeat(1_999),
  `${'é'.repeat(1_999)}x`,
  '😀'.repeat(1_500),
  '',
  { nested: ['語'.repeat(200_000)] },
  null,
];

describePostgres('large payloads', (store) => {
  const listLargePayloadIds = async () =>
    (await store.query('SELECT task_id FROM task_queue.large_payload ORDER BY 1')).map(({ task_id }) => task_id);

  async function bootEcho() {
    const received = new Map<string, unknown>();
    const echo = (payload: unknown, task) => void received.set(task.id, payload);
    let failed = false;
    const flaky = (payload: unknown, task) => {
      if (failed) return echo(payload, task);
      failed = true;
      throw new Error('once');
    };
    const app = await bootWithoutWorker(store, { echo, other: echo, step: [{ ordered: true }, echo], flaky });
    const getPayloads = (ids: string[]) => Promise.all(ids.map(async (id) => (await app.tasks.get(id))!.payload));
    const getAdminPayloads = (ids: string[]) => Promise.all(ids.map(async (id) => (await app.admin.get(id)).payload));
    /** Checks the payloads while the tasks are pending, in the handler, and after they have finished. */
    async function expectIntact(ids: string[], payloads: unknown[]) {
      expect([await getPayloads(ids), await getAdminPayloads(ids)]).toEqual([payloads, payloads]);
      await app.execution.runDue({ until: getDateIn(HOUR) });
      expect(ids.map((id) => received.get(id))).toEqual(payloads);
      expect([await getPayloads(ids), await getAdminPayloads(ids)]).toEqual([payloads, payloads]);
    }
    return { ...app, expectIntact };
  }

  const OPTION_CASES: Array<[string, (n: number) => object]> = [
    ['no options', () => ({})],
    ['several types', (n) => ({ type: n % 2 ? 'echo' : 'other' })],
    ['options', (n) => ({ priority: n, delay: '1m' })],
    ['unique keys', (n) => ({ uniqueKey: n })],
    ['debounce', (n) => ({ debounce: { key: n, wait: '1m' } })],
    ['an ordered type', (n) => ({ type: 'step', group: n % 2 })],
  ];

  it.each(OPTION_CASES)('stay intact one by one and in a list of mixed sizes, with %s', async (_, getOptions) => {
    const { tasks, expectIntact } = await bootEcho();
    const createItem = (payload: unknown, n: number) => ({ type: 'echo', payload, ...getOptions(n) });
    const listed = getIds(await tasks.enqueueMany(PAYLOADS.map(createItem)));
    const single: string[] = [];
    for (const [n, input] of PAYLOADS.entries()) {
      const { type, payload, ...options } = createItem(input, 100 + n);
      single.push((await tasks.enqueue(type, payload, options)).id);
    }

    expect((await listLargePayloadIds()).filter((id) => listed.includes(id))).toEqual(
      [2, 4, 5, 7].map((n) => listed[n]),
    );
    expect(await listLargePayloadIds()).toEqual(expect.arrayContaining([single[2], single[7]]));
    await expectIntact([...listed, ...single], [...PAYLOADS, ...PAYLOADS]);
  });

  it('stay intact through the SQL function', async () => {
    const { expectIntact } = await bootEcho();
    const ids: string[] = [];
    for (const payload of PAYLOADS) {
      ids.push((await store.query("SELECT task_queue.enqueue('echo', $1) AS id", [JSON.stringify(payload)]))[0].id);
    }

    expect(await listLargePayloadIds()).toEqual([2, 4, 5, 7].map((n) => ids[n]));
    await expectIntact(ids, PAYLOADS);
  });

  it('leave no row for a duplicate, whether its key is held by a waiting task or by a finished one', async () => {
    const { tasks, expectIntact } = await bootEcho();
    const options = { uniqueKey: 'k', uniqueFor: '2h' } as const;
    const { id } = await tasks.enqueue('echo', createLargePayload('first'), options);
    expect(await tasks.enqueue('echo', createLargePayload('second'), options)).toMatchObject({ id });
    await expectIntact([id], [createLargePayload('first')]);
    expect(await tasks.enqueue('echo', createLargePayload('third'), options)).toMatchObject({ id });

    expect(await listLargePayloadIds()).toEqual([id]);
  });

  it('leave no row when the enqueue is rolled back', async () => {
    const app = await bootEcho();
    const undone = app.transaction(async (transaction) => {
      await app.tasks.enqueue('echo', createLargePayload('undone'), transaction);
      throw new Error('declined');
    });

    await expect(undone).rejects.toThrow('declined');
    expect(await listLargePayloadIds()).toEqual([]);
  });

  it('are replaced by a debounce, from large to small and back', async () => {
    const { tasks, expectIntact } = await bootEcho();
    const unrelated = await tasks.enqueue('echo', createLargePayload('unrelated'));
    let id = '';
    for (const payload of [
      createLargePayload('first'),
      'small',
      createLargePayload('second'),
      createLargePayload('last'),
    ]) {
      ({ id } = await tasks.enqueue('echo', payload, { debounce: { key: 'k', wait: '1m' } }));
      expect(await tasks.get(id)).toMatchObject({ payload });
      expect(await listLargePayloadIds()).toEqual(payload === 'small' ? [unrelated.id] : [unrelated.id, id]);
    }

    await expectIntact([unrelated.id, id], [createLargePayload('unrelated'), createLargePayload('last')]);
  });

  it("stay intact through an admin's retry, and are removed by an admin's delete", async () => {
    const { tasks, execution, admin, expectIntact } = await bootEcho();
    const [failed, cancelled] = getIds(
      await tasks.enqueueMany(['flaky', 'echo'].map((type) => ({ type, payload: createLargePayload(type) }))),
    ) as [string, string];
    await tasks.cancel(cancelled);
    await execution.runDue();
    expect(await tasks.get(failed)).toMatchObject({ status: 'ERROR' });
    await Promise.all([admin.retry(failed), admin.retry(cancelled)]);
    await expectIntact([failed, cancelled], [createLargePayload('flaky'), createLargePayload('echo')]);

    await admin.delete(failed);
    expect(await listLargePayloadIds()).toEqual([cancelled]);
  });

  it('are pruned with their tasks, and no sooner', async () => {
    const app = await bootEcho();
    const [old, recent] = getIds(
      await app.tasks.enqueueMany(
        ['old', 'recent'].map((marker) => ({ type: 'echo', payload: createLargePayload(marker) })),
      ),
    );
    await app.execution.runDue();
    const waiting = await app.tasks.enqueue('unhandled', createLargePayload('waiting'));
    await store.query("UPDATE task_queue.history SET finished_at = now() - interval '30 days' WHERE id = $1", [old]);
    await store.boot({ handlers: { idle() {} } });
    await waitUntil(async () => !(await app.tasks.get(old!)));

    expect(await listLargePayloadIds()).toEqual([recent, waiting.id]);
  });
});
