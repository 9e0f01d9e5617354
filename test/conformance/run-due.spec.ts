import { expect, it } from '@jest/globals';
import { getDateInHours } from '../support/expectations.ts';
import { describeStores } from '../support/queue-app.ts';

describeStores('runDue, start and stop', (store) => {
  const writeEntry = (entry, task) => store.write(task, entry);

  it('runs the named types, and what is due up to a time, in runAt order', async () => {
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: { a: writeEntry, b: writeEntry },
    });
    await tasks.enqueueMany([
      ...['3h', '2h', '1h', '0h'].map((delay) => ({ type: 'a', payload: `a ${delay}`, delay })),
      { type: 'b', payload: 'b 1h', delay: '1h' },
      { type: 'b', payload: 'b 0h' },
    ]);
    await execution.runDue({ types: ['a'], until: getDateInHours(2.5) });
    expect(await store.readLedger()).toEqual(['a 0h', 'a 1h', 'a 2h']);

    await Promise.all([execution.runDue(), execution.runDue()]);
    expect((await store.readLedger()).slice(3)).toEqual(['b 0h']);
  });

  it('runs only the types of the types option', async () => {
    const { tasks, execution } = await store.boot({
      options: { types: ['mail'] },
      handlers: { mail: writeEntry, pay: writeEntry },
    });
    await tasks.enqueueMany(['pay', 'mail'].map((type) => ({ type, payload: type })));
    await execution.runDue();

    expect(await store.readLedger()).toEqual(['mail']);
    await expect(execution.runDue({ types: ['pay'] })).rejects.toThrow(/types option/);
    await expect(execution.runDue({ types: ['mial'] })).rejects.toThrow(/Did you mean "mail"/);
  });

  it('rejects a runDue from a handler, which would wait for itself', async () => {
    const { tasks, execution } = await store.boot({ handlers: { t: () => execution.runDue() } });

    expect(await tasks.waitFor((await tasks.enqueue('t')).id)).toMatchObject({
      status: 'ERROR',
      errorMessage: expect.stringMatching(/runDue.*handler/),
    });
  });

  it('lets a running handler commit at stop, and claims nothing more until start', async () => {
    const started = Promise.withResolvers<void>();
    const finish = Promise.withResolvers<void>();
    const { tasks, execution } = await store.boot({
      options: { shutdownTimeout: '30s' },
      handlers: {
        async t(entry, task) {
          started.resolve();
          await finish.promise;
          await store.write(task, entry);
        },
      },
    });
    const first = await tasks.enqueue('t', 'first');
    await started.promise;
    const stopping = execution.stop();
    const second = await tasks.enqueue('t', 'second');
    finish.resolve();
    await Promise.all([stopping, execution.stop()]);

    expect(await tasks.get(first.id)).toMatchObject({ status: 'COMPLETED' });
    expect(await tasks.get(second.id)).toMatchObject({ status: 'PENDING' });
    await Promise.all([execution.start(), execution.start()]);
    await tasks.waitFor(second.id);
    expect(await store.readLedger()).toEqual(['first', 'second']);
  });

  it('ends the runDue calls that have not begun when it is stopped', async () => {
    const { tasks, execution } = await store.boot({ options: { worker: false }, handlers: { writeEntry } });
    await tasks.enqueue('writeEntry', 'ran');
    await Promise.all([execution.runDue(), execution.runDue(), execution.stop()]);
    expect(await store.readLedger()).toEqual([]);

    await execution.runDue();
    expect(await store.readLedger()).toEqual(['ran']);
  });
});
