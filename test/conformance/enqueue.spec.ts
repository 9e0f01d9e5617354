import { expect, it } from '@jest/globals';
import { InvalidInputError } from 'nestjs-task-queue';
import { getDateInHours, getRejection } from '../support/expectations.ts';
import { describeStores } from '../support/queue-app.ts';

const NO_WORKER = { options: { worker: false } };
const ref = { table: 'order', id: 7 };

describeStores('enqueue', (store) => {
  const writerSetup = { ...NO_WORKER, handlers: { writeEntry: (entry, task) => store.write(task, entry) } };

  it('stores every option, and get returns them', async () => {
    const { tasks } = await store.boot(NO_WORKER);
    const runAt = new Date('2040-01-13T00:00:00.123Z');
    const options = { runAt, priority: -3, ref: { table: 'order', id: 2n ** 70n }, uniqueKey: 12, group: 34 };
    const { id } = await tasks.enqueue(' mail ', { to: 'a', on: runAt, omitted: undefined }, options);

    expect(await tasks.get(` ${id} `)).toEqual({
      id,
      type: 'mail',
      status: 'PENDING',
      payload: { to: 'a', on: '2040-01-13T00:00:00.123Z' },
      priority: -3,
      ref: { table: 'order', id: '1180591620717411303424' },
      group: '34',
      key: '12',
      runAt,
      createdAt: expect.any(Date),
      startedAt: null,
      finishedAt: null,
      retryCount: 0,
      errorMessage: null,
      result: null,
      progress: null,
    });
  });

  it('accepts values at the limits', async () => {
    const { tasks } = await store.boot(NO_WORKER);
    const name = Array.from({ length: 255 }, (_, n) => String.fromCharCode(0xac00 + ((n * 7919) % 11_000))).join('');
    const runAt = new Date('9999-12-31T00:00:00Z');
    const options = { runAt, uniqueKey: name, group: name, ref: { table: name, id: name }, priority: -1e9 };
    const { id } = await tasks.enqueue(name, null, { ...options, retries: 1e6, uniqueFor: '36500d' });
    await tasks.cancel(id);

    expect(await tasks.get(id)).toMatchObject({ type: name, key: name, group: name, runAt, priority: -1e9 });
  });

  it('makes a task exist exactly when the transaction commits', async () => {
    const { tasks, execution, transaction } = await store.boot(writerSetup);
    const rollbackError = await getRejection(
      transaction(async (transactionOptions) => {
        const { id } = await tasks.enqueue('writeEntry', 'undone', transactionOptions);
        await tasks.enqueueMany([{ type: 'writeEntry', payload: 'undone too', priority: 1 }], transactionOptions);
        throw Object.assign(new Error('declined'), { id });
      }),
    );
    await transaction(async (transactionOptions) => {
      const { id } = await tasks.enqueue('writeEntry', 'kept', { ...transactionOptions, ref });
      expect(await tasks.get(id, transactionOptions)).toMatchObject({ payload: 'kept' });
      expect(await tasks.findByRef(ref, transactionOptions)).toHaveLength(1);
      expect(await tasks.get(id)).toBeNull();
      await execution.runDue();
      expect(await store.readLedger()).toEqual([]);
    });
    await execution.runDue();

    expect(await tasks.get(rollbackError.id)).toBeNull();
    expect(await store.readLedger()).toEqual(['kept']);
  });

  it('runs a task whose transaction commits after later ones have run', async () => {
    const { tasks, transaction } = await store.boot({ handlers: writerSetup.handlers });
    const { id } = await transaction(async (transactionOptions) => {
      const early = await tasks.enqueue('writeEntry', 'early', transactionOptions);
      await tasks.waitFor((await tasks.enqueue('writeEntry', 'late')).id);
      return early;
    });
    await tasks.waitFor(id);

    expect(await store.readLedger()).toEqual(['late', 'early']);
  });

  it("joins the running task's transaction", async () => {
    const app = await store.boot({
      ...NO_WORKER,
      handlers: {
        ...writerSetup.handlers,
        async parent(outcome) {
          await app.tasks.enqueue('writeEntry', `one of ${outcome}`);
          await app.tasks.enqueueMany([{ type: 'writeEntry', payload: `many of ${outcome}` }]);
          if (outcome === 'failure') throw new Error('declined');
        },
      },
    });
    await app.tasks.enqueueMany(['failure', 'success'].map((payload) => ({ type: 'parent', payload })));
    await app.execution.runDue();

    expect((await store.readLedger()).sort()).toEqual(['many of success', 'one of success']);
  });

  it("returns a list's results in input order, and stores all of it or none", async () => {
    const { tasks } = await store.boot(NO_WORKER);
    const variants = [{}, { delay: '1h' }, { uniqueKey: 'z' }, { priority: 4 }, { uniqueKey: 'a' }];
    const results = await tasks.enqueueMany(variants.map((options, payload) => ({ type: 't', payload, ...options })));
    const rejected = tasks.enqueueMany([
      { type: 't', ref },
      { type: 't', after: 'no such task' },
    ]);

    await expect(rejected).rejects.toMatchObject({ code: 'INVALID_INPUT', message: expect.stringMatching(/no such/) });
    expect(await Promise.all(results.map(async ({ id }) => (await tasks.get(id))!.payload))).toEqual([0, 1, 2, 3, 4]);
    expect(await tasks.findByRef(ref)).toEqual([]);
    expect(await tasks.enqueueMany([])).toEqual([]);
  });

  it('gives each of many concurrent callers its own task, and rejects only the invalid ones', async () => {
    const { tasks } = await store.boot(NO_WORKER);
    const getOptions = (n) => [undefined, { priority: n }, { uniqueKey: n }, { after: 'nothing' }][n % 4];
    const calls = await Promise.allSettled(
      Array.from({ length: 200 }, (_, n) => tasks.enqueue(`type ${n % 3}`, n, getOptions(n))),
    );

    for (const [n, call] of calls.entries()) {
      if (n % 4 === 3) expect(call).toMatchObject({ status: 'rejected', reason: { field: 'after' } });
      else expect(await tasks.get((call as any).value.id)).toMatchObject({ type: `type ${n % 3}`, payload: n });
    }
  });

  it("keeps other callers' tasks out of a transaction that enqueues at the same moment", async () => {
    const { tasks, transaction, execution } = await store.boot(writerSetup);
    await getRejection(
      transaction(async (transactionOptions) => {
        await Promise.all([
          tasks.enqueue('writeEntry', 'inside', transactionOptions),
          tasks.enqueue('writeEntry', 'outside'),
        ]);
        throw new Error('declined');
      }),
    );
    await execution.runDue();

    expect(await store.readLedger()).toEqual(['outside']);
  });

  it('finishes the enqueues that are in flight at shutdown, and rejects later ones', async () => {
    const [closing, other] = [await store.boot(NO_WORKER), await store.boot(NO_WORKER)];
    const calls = [
      closing.tasks.enqueue('t', 1, { ref }),
      closing.tasks.enqueue('t', 2, { ref, uniqueKey: 'k' }),
      closing.tasks.enqueueMany(Array.from({ length: 2_000 }, () => ({ type: 't', priority: 1 }))),
    ];
    await Promise.all([...calls, closing.close()]);

    expect(await other.tasks.findByRef(ref)).toHaveLength(2);
    await expect(closing.tasks.enqueue('t')).rejects.toMatchObject({ code: 'QUEUE_CLOSED' });
  });

  it('runs higher priorities first, across types', async () => {
    const { writeEntry } = writerSetup.handlers;
    const { tasks, execution } = await store.boot({
      options: { worker: false, concurrency: 1 },
      handlers: { a: writeEntry, b: writeEntry },
    });
    const payloads = ['a 0', 'b 5', 'a -2', 'a 9', 'b -1', 'b 7', 'a 6'];
    await tasks.enqueueMany(payloads.map((payload) => ({ type: payload[0]!, payload, priority: +payload.slice(2) })));
    await execution.runDue();

    expect(await store.readLedger()).toEqual(['a 9', 'b 7', 'a 6', 'b 5', 'a 0', 'b -1', 'a -2']);
  });

  it('leaves a type without a handler PENDING for a worker that has one', async () => {
    const old = await store.boot(writerSetup);
    const { id } = await old.tasks.enqueue('new');
    await old.execution.runDue({ until: getDateInHours(1) });
    expect(await old.tasks.get(id)).toMatchObject({ status: 'PENDING', startedAt: null });

    await store.boot({ handlers: { new: () => 'done' } });
    expect(await old.tasks.waitFor(id)).toMatchObject({ result: 'done' });
  });

  it('rejects invalid input, names its field, stores nothing and leaves the transaction usable', async () => {
    const { tasks, transaction, execution } = await store.boot(writerSetup);
    const cycle: any = { list: [] };
    cycle.list.push(cycle);
    const deep = JSON.parse('['.repeat(65) + ']'.repeat(65));
    const [ownOptionName, foreignOptionName] =
      store.kind === 'postgres' ? ['manager', 'session'] : ['session', 'manager'];

    await transaction(async (transactionOptions) => {
      const enqueue = (type, payload, options = {}) =>
        tasks.enqueue(type, payload, { ...transactionOptions, ...options });
      const enqueueWithOptions = (options) => enqueue('writeEntry', 'bad', options);
      const enqueueMany = (items) => tasks.enqueueMany(items, transactionOptions);
      const good = { type: 'writeEntry', payload: 'bad' };
      const cases: Array<[() => Promise<unknown>, string, RegExp]> = [
        [() => enqueue(' ', 1), 'type', /1 to 255 characters/],
        [() => enqueue(undefined, 1), 'type', /but is undefined/],
        [() => enqueue('a\nb', 1), 'type', /control character/],
        [() => enqueue('x'.repeat(256), 1), 'type', /1 to 255/],
        [() => enqueue('writeEntry', { total: 1n }), 'payload.total', /BigInt.*Pass a string/],
        [() => enqueue('writeEntry', { items: [{ price: NaN }] }), 'payload.items[0].price', /finite number/],
        [() => enqueue('writeEntry', { tags: new Set() }), 'payload.tags', /Set.*plain object/],
        [() => enqueue('writeEntry', { file: Buffer.from('a') }), 'payload.file', /base64/],
        [() => enqueue('writeEntry', { on: new Date(NaN) }), 'payload.on', /invalid Date/],
        [() => enqueue('writeEntry', cycle), 'payload.list[0]', /Remove the cycle/],
        [() => enqueue('writeEntry', deep), `payload${'[0]'.repeat(64)}`, /deeper than 64/],
        [() => enqueue('writeEntry', '한'.repeat(350_000)), 'payload', /1048576 bytes.*pass its id/],
        [() => tasks.enqueue('writeEntry', 'bad', 5 as any), 'options', /an object/],
        [() => enqueueWithOptions({ runat: new Date() }), 'runat', /Did you mean "runAt"/],
        [() => enqueueWithOptions({ attempts: 3 }), 'attempts', /Use one of: .*retries/],
        [() => enqueueWithOptions({ runAt: new Date(NaN) }), 'runAt', /valid date/],
        [() => enqueueWithOptions({ runAt: '2040-01-13 09:00' }), 'runAt', /no offset. Add one/],
        [() => enqueueWithOptions({ runAt: '2040-02-30T09:00Z' }), 'runAt', /real date/],
        [() => enqueueWithOptions({ runAt: Date.now() }), 'runAt', /a Date/],
        [
          () => enqueueWithOptions({ runAt: { local: '2040-01-13 09:00', timeZone: 'Seul' } }),
          'runAt.timeZone',
          /IANA/,
        ],
        [() => enqueueWithOptions({ delay: -1 }), 'delay', /not negative/],
        [() => enqueueWithOptions({ delay: 'soon' }), 'delay', /such as "30s"/],
        [() => enqueueWithOptions({ delay: 0, runAt: new Date() }), 'delay', /Keep one/],
        [() => enqueueWithOptions({ priority: 1.5 }), 'priority', /whole number/],
        [() => enqueueWithOptions({ priority: 2 ** 31 }), 'priority', /to 1000000000/],
        [() => enqueueWithOptions({ retries: -1 }), 'retries', /from 0/],
        [() => enqueueWithOptions({ ref: { table: 'order', id: undefined } }), 'ref.id', /required/],
        [() => enqueueWithOptions({ uniqueKey: 'a\0' }), 'uniqueKey', /control character/],
        [() => enqueueWithOptions({ uniqueFor: '1h' }), 'uniqueFor', /needs a uniqueKey/],
        [() => enqueueWithOptions({ group: '\ud83d' }), 'group', /a string/],
        [() => enqueueWithOptions({ debounce: { key: 'k' } }), 'debounce.wait', /required/],
        [
          () => enqueueWithOptions({ debounce: { key: 'k', wait: 9, maxWait: 1 } }),
          'debounce.maxWait',
          /at least as long/,
        ],
        [() => enqueueWithOptions({ debounce: { key: 'k', wait: 9 }, delay: 1 }), 'delay', /together with debounce/],
        [() => enqueueWithOptions({ after: '999999' }), 'after', /unknown task id "999999"/],
        [() => enqueueWithOptions({ after: [{ id: '1' }] }), 'after[0]', /a string/],
        [() => enqueueWithOptions({ onDependencyFailure: 'run' }), 'onDependencyFailure', /needs after/],
        [() => enqueueWithOptions({ [ownOptionName]: {} }), ownOptionName, /must be/],
        [() => enqueueWithOptions({ [foreignOptionName]: {} }), foreignOptionName, new RegExp(`Pass ${ownOptionName}`)],
        [() => enqueueMany(good), 'tasks', /an array/],
        [() => enqueueMany([good, null]), 'tasks[1]', /an object with a type/],
        [() => enqueueMany([good, { payload: 1 }]), 'tasks[1].type', /required/],
        [() => enqueueMany([good, { ...good, payload: [1n] }]), 'tasks[1].payload[0]', /BigInt/],
        [() => enqueueMany(Array(100_001).fill(good)), 'tasks', /more than 100000 items. Split/],
        [() => tasks.get(undefined as any, transactionOptions), 'id', /but is undefined/],
        [() => tasks.findByRef({ id: 1 } as any, transactionOptions), 'ref.table', /required/],
        [() => tasks.cancel({ type: 'writeEntry' } as any, transactionOptions), 'uniqueKey', /required/],
        [() => tasks.cancel({ ref: undefined } as any, transactionOptions), 'ref', /required/],
        [() => tasks.cancel({ id: '1' } as any, transactionOptions), 'target', /an id, .* or \{ ref \}/],
        [() => tasks.reschedule('1', 'tomorrow', transactionOptions), 'runAt', /real date/],
        [() => tasks.waitFor('1', { timeout: 0 }), 'timeout', /at least 1 ms/],
      ];
      for (const [call, field, message] of cases) {
        const error = await getRejection(call());
        expect(error).toMatchObject({ code: 'INVALID_INPUT', field, message: expect.stringMatching(message) });
        expect(error).toBeInstanceOf(InvalidInputError);
      }
      await enqueue('writeEntry', 'good');
    });
    await execution.runDue({ until: getDateInHours(1) });

    expect(await store.readLedger()).toEqual(['good']);
  });

  it('serializes the payload at the time of the call', async () => {
    const received = Promise.withResolvers<unknown>();
    const { tasks } = await store.boot({ handlers: { t: received.resolve } });
    const payload = { n: 1 };
    const enqueued = tasks.enqueue('t', payload);
    payload.n = 2;
    await enqueued;

    expect(await received.promise).toEqual({ n: 1 });
  });
});
