import { expect, it, jest } from '@jest/globals';
import { ServerClock } from '../../src/stores/mongo/server-clock.ts';
import { startProxy } from '../../tools/servers/proxy.ts';
import { getRejection } from '../support/expectations.ts';
import { describeWith } from '../support/index.ts';
import { pauseBeforeCommand, useMongoFixture } from './fixture.ts';

describeWith('mongo', 'a business transaction on MongoDB', () => {
  const mongo = useMongoFixture();

  it('is terminated by a fence from another instance, which releases its locks', async () => {
    const [worker, rescuer] = [await mongo.startInstance(), await mongo.startInstance()];
    const [fenced, unfenced] = [await worker.beginAttempt(), await worker.beginAttempt()];
    await worker.ledger.insertOne({ _id: 1 }, { session: fenced.session });
    await worker.ledger.insertOne({ _id: 2 }, { session: unfenced.session });

    const report = await rescuer.store.worker.settle([{ ...fenced.settlement, status: 'PENDING', fence: true }]);
    expect(report.statuses).toEqual(['applied']);
    await rescuer.ledger.insertOne({ _id: 1, rerun: true }, { maxTimeMS: 2_000 });

    expect(fenced.transaction.isInterruption(await getRejection(fenced.commit()))).toBe(true);
    await unfenced.commit();
    expect(await rescuer.ledger.find().sort({ _id: 1 }).toArray()).toEqual([{ _id: 1, rerun: true }, { _id: 2 }]);
  });

  it('is fenced at once when its worker froze between the outcome and the commit', async () => {
    const [worker, rescuer] = [await mongo.startInstance(), await mongo.startInstance()];
    const { session, commit, settlement, transaction } = await worker.beginAttempt();
    await worker.ledger.insertOne({}, { session });
    const { paused, resume } = pauseBeforeCommand(worker.client, (name) => name === 'commitTransaction');
    const committing = getRejection(commit());
    await paused;

    expect((await rescuer.store.worker.settle([{ ...settlement, status: 'PENDING', fence: true }])).statuses).toEqual([
      'applied',
    ]);
    resume();
    expect(transaction.isInterruption(await committing)).toBe(true);
    expect(await rescuer.ledger.countDocuments()).toBe(0);
  });

  it.each(['before', 'after'])('counts a fence from %s its snapshot as an interruption', async (timing) => {
    const worker = await mongo.startInstance();
    const { session, commit, task, transaction } = await worker.beginAttempt();
    const fence = () =>
      mongo.db.collection<any>('task_queue_outcomes').insertOne({ _id: `${task.id}:1`, fencedAt: new Date() });
    if (timing === 'before') await fence();
    await worker.ledger.insertOne({}, { session });
    if (timing === 'after') await fence();

    const error = await getRejection(commit());
    expect(error.code).toBe(timing === 'before' ? 11000 : 112);
    expect(transaction.isInterruption(error)).toBe(true);
    expect(await worker.ledger.countDocuments()).toBe(0);
  });

  it('stays COMPLETED when a fence replaces its deleted outcome', async () => {
    const [worker, rescuer] = [await mongo.startInstance(), await mongo.startInstance()];
    const { session, commit, settlement, task } = await worker.beginAttempt();
    await worker.ledger.insertOne({}, { session });
    await commit();
    const { paused, resume } = pauseBeforeCommand(
      rescuer.client,
      (name, collection) => name === 'insert' && collection === 'outcomes',
    );
    const rescuing = rescuer.store.worker.settle([{ ...settlement, status: 'PENDING', fence: true }]);
    await paused;
    await worker.store.worker.settle([{ ...settlement, status: 'COMPLETED', committed: true }]);
    resume();

    expect((await rescuing).statuses).toEqual(['stale']);
    expect(await worker.getStatus(task.id)).toBe('COMPLETED');
  });

  it('cannot commit after notAfter', async () => {
    const worker = await mongo.startInstance();
    const { session, commit, task } = await worker.beginAttempt();
    await worker.ledger.insertOne({}, { session });
    await expect(commit(task.claimedAt - 1)).rejects.toThrow('too old');
    expect(await worker.ledger.countDocuments()).toBe(0);
  });

  it("compares notAfter with the server's clock, even if its estimate of that clock is wrong", async () => {
    const worker = await mongo.startInstance();
    const [late, timely] = [await worker.beginAttempt(), await worker.beginAttempt()];
    for (const [_id, { session }] of [late, timely].entries()) await worker.ledger.insertOne({ _id }, { session });
    const estimate = jest.spyOn(ServerClock.prototype, 'estimate');
    mongo.addCleanup(() => estimate.mockRestore());

    estimate.mockResolvedValue(0);
    await expect(late.commit(late.task.claimedAt - 1)).rejects.toThrow('too old');
    expect(late.transaction.isInterruption(new Error())).toBe(true);
    estimate.mockResolvedValue(Infinity);
    await timely.commit();
    expect(estimate).toHaveBeenCalled();
    expect(await worker.ledger.distinct('_id')).toEqual([1]);
  });

  it("commits once when the commit's reply is lost", async () => {
    const proxy = await startProxy(mongo.url);
    mongo.addCleanup(proxy.stop);
    const worker = await mongo.startInstance({ url: proxy.url });
    const { session, commit } = await worker.beginAttempt();
    await worker.ledger.insertOne({}, { session });
    await Promise.all([proxy.disconnectOn('commitTransaction', 'after'), commit()]);
    expect(await worker.ledger.countDocuments()).toBe(1);
  });

  it('counts a write conflict as an interruption, even one that the handler wraps', async () => {
    const worker = await mongo.startInstance();
    await worker.ledger.insertOne({ _id: 1, n: 0 });
    const [first, second] = [await worker.beginAttempt(), await worker.beginAttempt()];
    await worker.ledger.updateOne({ _id: 1 }, { $inc: { n: 1 } }, { session: first.session });
    await getRejection(worker.ledger.updateOne({ _id: 1 }, { $inc: { n: 1 } }, { session: second.session }));

    expect(second.transaction.isInterruption(new Error('Wrapped error'))).toBe(true);
    expect(first.transaction.isInterruption(new Error('Wrapped error'))).toBe(false);
    expect(await Promise.all([first.transaction.rollback(), second.transaction.rollback()])).toEqual([true, true]);
  });

  it('fails, naming the error, when the handler swallowed one that aborted it', async () => {
    const worker = await mongo.startInstance();
    await worker.ledger.insertOne({ _id: 1 });
    const { session, commit, transaction } = await worker.beginAttempt();
    await getRejection(worker.ledger.insertOne({ _id: 1 }, { session }));
    expect(transaction.isInterruption(await getRejection(worker.ledger.insertMany([{}], { session })))).toBe(false);

    const error = await getRejection(commit());
    expect(error).toMatchObject({ code: 'TRANSACTION_ABORTED', message: expect.stringContaining('E11000') });
    expect(transaction.isInterruption(error)).toBe(false);
  });

  it('runs statements that the handler starts concurrently', async () => {
    const worker = await mongo.startInstance();
    const { session, commit } = await worker.beginAttempt();
    await Promise.all([1, 2, 3, 4].map((n) => worker.ledger.insertOne({ n }, { session })));
    await commit();
    expect(await worker.ledger.countDocuments()).toBe(4);
  });

  it.each(['commit', 'rollback'])('rejects the session after its %s', async (ending) => {
    const worker = await mongo.startInstance();
    const { session, commit, transaction } = await worker.beginAttempt();
    await worker.ledger.findOne({}, { session });
    await (ending === 'commit' ? commit() : transaction.rollback());

    await expect(worker.ledger.insertOne({}, { session })).rejects.toMatchObject({ code: 'ATTEMPT_ENDED' });
    await expect(worker.ledger.insertMany([{}], { session })).rejects.toThrow('attempt has ended');
    await expect(worker.ledger.find({}, { session }).toArray()).rejects.toMatchObject({ code: 'ATTEMPT_ENDED' });
    expect(await worker.ledger.countDocuments()).toBe(0);
  });

  it('lets the handler neither commit nor end it', async () => {
    const worker = await mongo.startInstance();
    const { session, transaction } = await worker.beginAttempt();
    await worker.ledger.insertOne({}, { session });
    await expect(session.commitTransaction()).rejects.toMatchObject({ code: 'TRANSACTION_MISUSE' });
    await expect(worker.client.db('admin').command({ commitTransaction: 1 }, { session })).rejects.toMatchObject({
      code: 'TRANSACTION_MISUSE',
    });
    expect(() => session.startTransaction()).toThrow('outsideTransaction');
    await session.endSession();
    await session.withTransaction(() => worker.ledger.insertOne({}, { session }));

    expect(await worker.ledger.countDocuments({}, { session })).toBe(2);
    await transaction.rollback();
    expect(await worker.ledger.countDocuments()).toBe(0);
  });

  it('commits nothing after the handler requested a partial rollback', async () => {
    const worker = await mongo.startInstance();
    const [nested, aborted] = [await worker.beginAttempt(), await worker.beginAttempt()];
    await getRejection(
      nested.session.withTransaction(async (session) => {
        await worker.ledger.insertOne({}, { session });
        throw new Error('Nested failure');
      }),
    );
    await worker.ledger.insertOne({}, { session: aborted.session });
    await getRejection(aborted.session.abortTransaction());

    await expect(nested.commit()).rejects.toThrow('Nested failure');
    await expect(aborted.commit()).rejects.toThrow('abortTransaction');
    expect(await worker.ledger.countDocuments()).toBe(0);
  });

  it('is rolled back while a statement is running', async () => {
    const worker = await mongo.startInstance({ client: { monitorCommands: true } });
    const { session, transaction } = await worker.beginAttempt();
    await worker.ledger.insertOne({ _id: 1 }, { session });
    const slowQuery = getRejection(worker.ledger.findOne({ $where: 'sleep(60000) || true' }, { session }));
    const running = { 'command.filter.$where': { $exists: true }, ns: `${mongo.name}.ledger` };
    while ((await mongo.client.db('admin').command({ currentOp: 1, ...running })).inprog.length === 0);

    expect(await transaction.rollback()).toBe(true);
    expect(await slowQuery).toMatchObject({ code: 'ATTEMPT_ENDED' });
    await worker.ledger.insertOne({ _id: 1 }, { maxTimeMS: 2_000 });
  });

  it('waits at its first statement for a connection permit', async () => {
    const worker = await mongo.startInstance({ client: { maxPoolSize: 4 } });
    const [first, second, third] = [
      await worker.beginAttempt(),
      await worker.beginAttempt(),
      await worker.beginAttempt(),
    ];
    await worker.ledger.insertOne({}, { session: first.session });
    const order: string[] = [];
    const withdrawn = getRejection(worker.ledger.insertOne({}, { session: second.session }));
    const waiting = worker.ledger.insertOne({}, { session: third.session }).then(() => order.push('third'));

    await worker.ledger.countDocuments();
    await second.transaction.rollback();
    expect(await withdrawn).toMatchObject({ code: 'ATTEMPT_ENDED' });
    await worker.ledger.countDocuments();
    order.push('first');
    await first.commit();
    await waiting;
    await third.commit();
    expect(order).toEqual(['first', 'third']);
    expect(await worker.ledger.countDocuments()).toBe(2);
  });
});
