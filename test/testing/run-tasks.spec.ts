import { expect, it } from '@jest/globals';
import { runTasks } from 'nestjs-task-queue/testing';
import { describeStores } from '../support/queue-app.ts';

const options = { worker: false };

describeStores('runTasks', (store) => {
  it('runs the retries, delays and schedules that are due within the duration, and no later ones', async () => {
    const app = await store.boot({
      options,
      handlers: {
        flaky: [{ retries: 2, backoff: '1h' }, () => Promise.reject(new Error('refused'))],
        write: (entry, task) => store.write(task, entry),
        hourly: [{ schedule: { cron: '0 * * * *' } }, () => {}],
      },
    });
    await app.tasks.enqueueMany([
      { type: 'flaky' },
      { type: 'write', payload: 'soon', delay: '150m' },
      { type: 'write', payload: 'late', delay: '4h' },
    ]);
    const report = await runTasks(app.nest, { within: '3h' });
    expect(report.retrying.map(({ attempt }) => attempt)).toEqual([1, 2]);
    expect(report.failed).toMatchObject([{ type: 'flaky', attempt: 3, errorMessage: 'refused' }]);
    expect(report.completed.filter(({ type }) => type === 'hourly')).toHaveLength(3);
    expect(await store.readLedger()).toEqual(['soon']);
  });

  it('runs only what is due now by default, also after the worker was stopped', async () => {
    const app = await store.boot({ handlers: { write: (entry, task) => store.write(task, entry) } });
    await app.execution.stop();
    const { id } = await app.tasks.enqueue('write', 'now');
    await app.tasks.enqueue('write', 'later', { delay: '1h' });
    expect((await runTasks(app.nest)).completed).toMatchObject([{ id }]);
    await expect(runTasks(app.nest, { within: '1h', until: new Date() })).rejects.toMatchObject({ field: 'within' });
  });
});
