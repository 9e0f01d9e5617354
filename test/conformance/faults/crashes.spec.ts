import { expect, it } from '@jest/globals';
import { waitUntil } from '../../support/expectations.ts';
import { getAttempts, countByStatus, enqueueAll, getOutcomes, getStore, useFaults } from '../../support/faults.ts';
import { describeStores } from '../../support/queue-app.ts';

describeStores('a worker process that dies or freezes', (store) => {
  const faults = useFaults(store);
  const rerun = (_: unknown, task: any) => store.write(task, 'rerun');

  async function startTaskInProcess(type: string) {
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue(type);
    return { app, id, child: await faults.forkWorker() };
  }

  it('loses its task to another after SIGKILL, which uses no retry', async () => {
    const { app, id, child } = await startTaskInProcess('wait');
    await child.waitForMessage('wrote');
    child.kill('SIGKILL');
    await store.boot({ handlers: { wait: rerun } });

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED', retryCount: 0 });
    expect(await store.readLedger()).toEqual(['rerun']);
    expect(await getAttempts(app, id)).toMatchObject([
      { outcome: 'crashed', worker: expect.stringContaining(`:${child.pid}:`) },
      { outcome: 'completed', worker: expect.stringContaining(`:${process.pid}:`) },
    ]);
    await waitUntil(async () => (await getStore(app).maintenance.listWorkers()).length === 1);
  });

  it('has its task completed, not run again, when it dies between the commit and the settle', async () => {
    const { app, id, child } = await startTaskInProcess('dieAfterCommit');
    await child.exited;
    expect(await app.tasks.get(id)).toMatchObject({ status: 'PROCESSING' });
    await store.boot({ handlers: { dieAfterCommit: rerun } });

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED', result: 'from the process' });
    expect(await store.readLedger()).toEqual([`dieAfterCommit ${id} in the process`]);
  });

  it('cannot commit after blocking its event loop past the lease, and then continues to work', async () => {
    const { app, id, child } = await startTaskInProcess('block');
    await child.waitForMessage('wrote');
    const rescuer = await store.boot({ handlers: { block: rerun } });
    await app.tasks.waitFor(id);
    await rescuer.close();
    child.stdin!.write('.');
    await child.waitForMessage('ended');
    const later = await app.tasks.enqueue('sibling');

    expect(await app.tasks.waitFor(later.id)).toMatchObject({ status: 'COMPLETED' });
    expect(await store.readLedger()).toEqual(['rerun', `sibling ${later.id} in the process`]);
    expect(await getOutcomes(app, id)).toEqual(['crashed', 'completed']);
  });

  it('cannot commit after SIGSTOP, though the task was rerun and pruned meanwhile', async () => {
    const { app, id, child } = await startTaskInProcess('wait');
    await child.waitForMessage('wrote');
    child.kill('SIGSTOP');
    await store.boot({ options: { retention: 0 }, handlers: { wait: rerun } });
    await waitUntil(async () => (await app.tasks.get(id)) === null);
    child.send('go');
    child.kill('SIGCONT');
    await child.waitForMessage('ended');

    expect(await store.readLedger()).toEqual(['rerun']);
    expect(await app.tasks.findByRef({ table: 'task', id })).toEqual([]);
  });

  it("ends its task in ERROR under onCrash: 'error', though the rescuer does not know the type", async () => {
    const { app, id, child } = await startTaskInProcess('waitOnce');
    await child.waitForMessage('wrote');
    child.kill('SIGKILL');
    await store.boot({ handlers: { alert: ({ taskId }, task) => store.write(task, `alert for ${taskId}`) } });

    expect(await app.tasks.waitFor(id)).toMatchObject({
      status: 'ERROR',
      errorMessage: expect.stringContaining("onCrash is 'error'"),
    });
    await waitUntil(async () => (await store.readLedger()).length > 0);
    expect(await store.readLedger()).toEqual([`alert for ${id}`]);
  });

  it('ends a task that kills it every time in ERROR, and completes the tasks that were claimed with it', async () => {
    const app = await store.boot({ options: { worker: false } });
    const before = await enqueueAll(app, 'sibling', 2);
    const poison = await app.tasks.enqueue('poison');
    const siblingIds = [...before, ...(await enqueueAll(app, 'sibling', 2))];

    const areAllFinished = async () =>
      (await getStore(app).requests.filterUnfinishedIds([poison.id, ...siblingIds])).length === 0;
    let crashCount = 0;
    while (!(await areAllFinished()) && crashCount < 10) {
      const child = await faults.forkWorker();
      await waitUntil(async () => child.exitCode !== null || (await areAllFinished()));
      if (child.exitCode !== null) crashCount++;
    }

    expect(await app.tasks.get(poison.id)).toMatchObject({
      status: 'ERROR',
      errorMessage: expect.stringContaining('died or froze 5 times'),
    });
    expect(crashCount).toBe(5);
    expect(await countByStatus(app, siblingIds, 'COMPLETED')).toBe(4);
    expect((await store.readLedger()).sort()).toEqual(siblingIds.map((id) => `sibling ${id} in the process`).sort());
  }, 600_000);
});
