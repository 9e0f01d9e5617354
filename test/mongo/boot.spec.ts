import { expect, it } from '@jest/globals';
import { MongoClient } from 'mongodb';
import { mongoStore } from 'nestjs-task-queue/mongo';
import { describeWith } from '../support/index.ts';
import { createTask, SETTINGS, useMongoFixture } from './fixture.ts';

describeWith('mongo', 'opening the MongoDB store', () => {
  const mongo = useMongoFixture();
  const openStore = (migrate: boolean, client = mongo.client) => mongoStore({ client })(SETTINGS).open({ migrate });

  it('succeeds on ten instances at once, which share one installation', async () => {
    const infos = await Promise.all(Array.from({ length: 10 }, () => openStore(true)));
    expect(new Set(infos.map(({ installation }) => installation)).size).toBe(1);
    expect(await mongo.db.collection('task_queue_signals').isCapped()).toBe(true);
  });

  it('only reads if the schema is up to date', async () => {
    await openStore(true);
    const client = await MongoClient.connect(mongo.url, { monitorCommands: true });
    mongo.addCleanup(() => client.close());
    const commands: string[] = [];
    client.on('commandStarted', ({ commandName }) => commands.push(commandName));
    await openStore(true, client);
    expect(commands).toEqual(['hello', 'find']);
  });

  it('names the command to run when it may not migrate', async () => {
    await expect(openStore(false)).rejects.toMatchObject({
      code: 'SCHEMA_MISMATCH',
      message: expect.stringContaining('migrate'),
    });
  });

  it('accepts a newer schema until its minVersion excludes this release', async () => {
    const info = await openStore(true);
    const installations = mongo.db.collection('task_queue_installation');
    await installations.updateOne({}, { $inc: { version: 1 } });
    expect(await openStore(true)).toEqual(info);

    await installations.updateOne({}, [{ $set: { minVersion: '$version' } }]);
    await expect(openStore(true)).rejects.toMatchObject({
      code: 'SCHEMA_MISMATCH',
      message: expect.stringContaining('Upgrade'),
    });
  });

  it('explains invalid options', () => {
    const { client, db } = mongo;
    expect(() => mongoStore(client as any)).toThrow('in braces');
    expect(() => mongoStore({ client: mongo.url as any })).toThrow('must be a MongoClient');
    expect(() => mongoStore({ client, database: 'shop' } as any)).toThrow('is not an option');
    expect(() => mongoStore({ client, db: db as any })).toThrow('db must be a string');
    expect(() => mongoStore({ connection: client as any })).toThrow('must be a Mongoose connection');
  });

  it('never puts a connection string in an error', () => {
    expect(() => mongoStore({ client: 'mongodb://app:secret@localhost' as any })).toThrow(/^(?!.*secret)/s);
    expect(() => mongoStore('mongodb://app:secret@localhost' as any)).toThrow(/^(?!.*secret)/s);
  });

  it("writes to a majority and reads the primary, whatever the client's defaults", async () => {
    const client = { w: 0, readPreference: 'secondaryPreferred', useBigInt64: true, monitorCommands: true } as const;
    const app = await mongo.startInstance({ client });
    const writeConcerns = new Set<unknown>();
    const readPreferences = new Set<unknown>();
    app.client.on('commandStarted', ({ command }) => {
      readPreferences.add(command.$readPreference?.mode ?? 'primary');
      if ((command.insert ?? command.update ?? command.findAndModify) === 'task_queue_tasks')
        writeConcerns.add(command.writeConcern?.w);
    });
    const { session, commit, settlement, task } = await app.beginAttempt();
    await app.ledger.insertOne({}, { session });
    await commit();
    await app.store.worker.settle([{ ...settlement, status: 'COMPLETED', committed: true }]);
    await app.insertTasks(createTask({ delayMs: 1 }));

    expect(await app.getStatus(task.id)).toBe('COMPLETED');
    expect((await app.store.admin.diagnose()).filter(({ ok }) => !ok)).toEqual([]);
    expect([...readPreferences]).toEqual(['primary']);
    expect([...writeConcerns]).toEqual(['majority']);
  });
});
