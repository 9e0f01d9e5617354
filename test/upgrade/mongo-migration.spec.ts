import { expect, it } from '@jest/globals';
import { waitUntil } from '../support/expectations.ts';
import { describeWith } from '../support/index.ts';
import { forkApp, startApp } from './app-process.ts';
import { createMongo } from './databases.ts';
import { CURRENT_VERSION, NEXT_VERSION } from './releases.ts';

describeWith('mongo', 'a migration to the next version, on MongoDB', () => {
  it('resumes after it was killed during an index build', async () => {
    const { url, client, tasks, readVersions } = await createMongo();
    const [currentApp, killedApp, nextApp] = await Promise.all([
      startApp('current', url, { worker: false }),
      forkApp('next', url),
      forkApp('next', url),
    ]);
    const { id } = await currentApp.tasks.enqueue('plain', {});
    const admin = client.db('admin');
    const findBuilds = async () =>
      (
        await admin.command({
          currentOp: 1,
          'command.$db': tasks.dbName,
          'command.createIndexes': tasks.collectionName,
        })
      ).inprog;

    // An index build waits for every open transaction that has used the collection.
    const session = client.startSession();
    session.startTransaction();
    await tasks.findOne({}, { session });
    const killedBoot = killedApp.boot().catch((error) => error);
    await waitUntil(async () => (await findBuilds()).length > 0);
    await killedApp.kill();
    for (const { opid } of await findBuilds()) await admin.command({ killOp: 1, op: opid });
    await waitUntil(async () => (await findBuilds()).length === 0);
    await session.endSession();

    expect(await killedBoot).toMatchObject({ message: expect.stringContaining('SIGKILL') });
    expect(await tasks.indexExists('next')).toBe(false);
    expect(await readVersions()).toEqual({ version: CURRENT_VERSION, minVersion: CURRENT_VERSION });

    expect(await nextApp.tasks.waitFor(id, { timeout: false })).toMatchObject({ status: 'COMPLETED' });
    expect(await tasks.indexExists('next')).toBe(true);
    expect(await readVersions()).toEqual({ version: NEXT_VERSION, minVersion: CURRENT_VERSION });
  });
});
