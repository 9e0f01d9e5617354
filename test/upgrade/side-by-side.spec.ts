import { beforeAll, expect, it } from '@jest/globals';
import { waitUntil } from '../support/expectations.ts';
import { type AppProcess, forkApp, startApp } from './app-process.ts';
import { describeEachStore, type UpgradeDatabase } from './databases.ts';
import { CURRENT_VERSION, NEXT_VERSION } from './releases.ts';
import { Workload } from './workload.ts';

// The tests are the stages of one deploy, so each depends on the ones before it.
describeEachStore('two adjacent schema versions', (createDatabase) => {
  let database: UpgradeDatabase;
  let workload: Workload;
  let currentApp: AppProcess;
  let nextApps: AppProcess[];

  const enqueueRated = (app: AppProcess, count: number) =>
    app.tasks.enqueueMany(Array.from({ length: count }, () => ({ type: 'rated', payload: {} })));
  const countRated = async () => (await database.readLedger()).filter(({ type }) => type === 'rated').length;

  beforeAll(async () => {
    database = await createDatabase();
    workload = new Workload(database);
    [currentApp, ...nextApps] = await Promise.all([
      startApp('current', database.url),
      forkApp('next', database.url),
      forkApp('next', database.url, { worker: false }),
    ]);
    await enqueueRated(currentApp, 3);
    await waitUntil(async () => (await countRated()) === 3);
    await workload.runUntilProcessedBy([currentApp], ['current']);
  });

  it('migrate under load, with several instances booting at once', async () => {
    await workload.runDuring([currentApp], Promise.all(nextApps.map((app) => app.boot())));
    expect(await database.readVersions()).toEqual({ version: NEXT_VERSION, minVersion: CURRENT_VERSION });
  });

  it('share the load, the keys and a rate limit', async () => {
    const apps = [currentApp, ...nextApps];
    await enqueueRated(nextApps[0]!, 10);
    await workload.runUntilProcessedBy(apps, ['current', 'next']);
    await waitUntil(async () => (await countRated()) >= 5);

    for (const { tasks, getState } of apps) {
      expect(await tasks.enqueue('plain', {}, { uniqueKey: '0 a' })).toMatchObject({ created: false });
      expect((await getState()).outageMessages).toEqual([]);
    }
  });

  it('allow a rollback after the deploy has finished', async () => {
    await workload.runDuring(nextApps, currentApp.stop());
    currentApp = await workload.runDuring(nextApps, startApp('current', database.url));
    await workload.runDuring([currentApp], Promise.all(nextApps.map((app) => app.stop())));
    await workload.runUntilProcessedBy([currentApp], ['current']);

    expect(await database.readVersions()).toEqual({ version: NEXT_VERSION, minVersion: CURRENT_VERSION });
  });

  it('commit every task exactly once, in order and within the limits', async () => {
    await workload.expectCorrectLedger(currentApp);
    expect(await countRated()).toBe(5);
  });
});

describeEachStore('a deploy that replaces 0.1.0 under load', (createDatabase) => {
  it('commits every task exactly once, in order and within the limits', async () => {
    const database = await createDatabase();
    const workload = new Workload(database);
    const [oldApp, newApp] = await Promise.all([startApp('0.1.0', database.url), forkApp('current', database.url)]);
    await workload.runUntilProcessedBy([oldApp], ['0.1.0']);
    await workload.runDuring([oldApp], newApp.boot());
    await workload.runUntilProcessedBy([oldApp, newApp], ['current']);
    expect((await oldApp.getState()).outageMessages.join()).not.toContain('deadlock');
    await oldApp.stop();

    await workload.expectCorrectLedger(newApp);
  });
});

describeEachStore('a schema whose minimum version excludes this release', (createDatabase) => {
  it('fails the boot, and names the versions and the fix', async () => {
    const { url } = await createDatabase();
    const [, currentApp] = await Promise.all([startApp('breaking', url, { worker: false }), forkApp('current', url)]);

    await expect(currentApp.boot()).rejects.toMatchObject({
      code: 'SCHEMA_MISMATCH',
      message: expect.stringMatching(
        `release is too old.* version ${CURRENT_VERSION},.* minimum version ${NEXT_VERSION}. Upgrade nestjs-task-queue`,
      ),
    });
  });
});
