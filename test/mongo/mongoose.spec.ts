import { expect, it } from '@jest/globals';
import { Mongoose, Schema } from 'mongoose';
import { mongoStore } from 'nestjs-task-queue/mongo';
import { describeWith } from '../support/index.ts';
import { SETTINGS, useMongoFixture } from './fixture.ts';

describeWith('mongo', 'a Mongoose app', () => {
  const mongo = useMongoFixture();

  /** The connection is not awaited, because the store must wait for it. */
  function createConnection(options = {}) {
    const connection = new Mongoose(options).createConnection(mongo.url);
    mongo.addCleanup(() => connection.close());
    const Order = connection.model('Order', new Schema({ paid: Number }), 'ledger');
    return { connection, Order, store: mongoStore({ connection }) };
  }

  it('commits and rolls back models with task.session', async () => {
    const { Order, store } = createConnection();
    const { runTask } = await mongo.bootApp(
      { store },
      {
        async pay({ id, shouldFail }, { session }) {
          const order = await Order.findById(id).session(session).orFail();
          await order.$inc('paid', 1).save();
          await Order.create([{ paid: 0 }], { session });
          if (shouldFail) throw new Error('Declined');
        },
      },
    );
    const { id } = await Order.create({ paid: 0 });

    expect(await runTask('pay', { id, shouldFail: true })).toMatchObject({ status: 'ERROR', errorMessage: 'Declined' });
    expect(await runTask('pay', { id })).toMatchObject({ status: 'COMPLETED' });
    expect((await Order.find().sort('_id')).map(({ paid }) => paid)).toEqual([1, 0]);
  });

  it('cannot save a document of an attempt that has ended', async () => {
    const { Order, store } = createConnection();
    let leakedDocument: any;
    const { runTask } = await mongo.bootApp(
      { store },
      {
        async read(_, { session }) {
          leakedDocument = await Order.findOne().session(session);
        },
      },
    );
    await Order.create({ paid: 0 });
    await runTask('read', null);

    await expect(leakedDocument.set({ paid: 1 }).save()).rejects.toMatchObject({ code: 'ATTEMPT_ENDED' });
    expect(await Order.countDocuments({ paid: 1 })).toBe(0);
  });

  it.each([false, true])(
    'enqueues in connection.transaction(), with transactionAsyncLocalStorage %s',
    async (ambient) => {
      const { connection, store } = createConnection({ transactionAsyncLocalStorage: ambient });
      const { tasks } = await mongo.bootApp({ store }, {});
      const enqueueMail = (id: string, shouldFail: boolean) =>
        connection.transaction(async (session: any) => {
          await tasks.enqueue('mail', null, { ref: { table: 'order', id }, ...(!ambient && { session }) });
          if (shouldFail) throw new Error('Rolled back');
        });
      await enqueueMail('committed', false);
      await expect(enqueueMail('rolled-back', true)).rejects.toThrow('Rolled back');

      expect(await tasks.findByRef({ table: 'order', id: 'committed' })).toHaveLength(1);
      expect(await tasks.findByRef({ table: 'order', id: 'rolled-back' })).toEqual([]);
    },
  );

  it("rejects another client's session", async () => {
    const { tasks } = await mongo.bootApp({ store: createConnection().store }, {});
    const enqueuing = mongo.client.withSession((session) =>
      session.withTransaction(() => tasks.enqueue('mail', null, { session })),
    );
    await expect(enqueuing).rejects.toThrow('another MongoClient');
  });

  it('explains that the connection was never opened', async () => {
    const store = mongoStore({ connection: new Mongoose().connection })(SETTINGS);
    await expect(store.open({ migrate: true })).rejects.toThrow('mongoose.connect()');
  });
});
