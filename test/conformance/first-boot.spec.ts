import { expect, it } from '@jest/globals';
import { bootThreeWorkers } from '../support/admin-app.ts';
import { describeStores } from '../support/queue-app.ts';
import { waitForTasks } from '../support/tasks.ts';

describeStores('the first boot', (store) => {
  store.useEmptyDatabase();

  it('migrates an empty database from three instances at once', async () => {
    const apps = await bootThreeWorkers(store, { record: (entry, task) => store.write(task, entry) });
    const enqueued = await Promise.all(apps.map(({ tasks }, index) => tasks.enqueue('record', `app ${index}`)));
    await waitForTasks(apps[0], enqueued);

    expect((await store.readLedger()).sort()).toEqual(['app 0', 'app 1', 'app 2']);
  });
});
