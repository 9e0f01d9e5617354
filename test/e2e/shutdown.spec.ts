import { once } from 'node:events';
import { expect, it } from '@jest/globals';
import { forkEntry } from '../support/index.ts';
import { describePostgres } from '../support/queue-app.ts';

describePostgres('SIGTERM while a handler writes and enqueues', (store) => {
  it.each([
    ['first', 'hooks', [null, 'SIGTERM']],
    ['last', 'hooks', [null, 'SIGTERM']],
    ['first', 'close', [0, null]],
  ])('commits and exits, with the module imported %s and %s', async (importOrder, shutdownMode, expectedExit) => {
    const entry = new URL('./fixtures/terminated-app.ts', import.meta.url);
    const child = await forkEntry(entry, {
      args: [store.url, importOrder, shutdownMode],
      stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
    });
    const exited = once(child, 'exit');
    await Promise.race([once(child.stdout!, 'data'), exited]);
    child.kill('SIGTERM');

    expect(await exited).toEqual(expectedExit);
    expect(await store.readLedger()).toEqual(['before', 'after']);
    expect(await store.query('SELECT status FROM task_queue.history')).toEqual([{ status: 'COMPLETED' }]);
    expect(await store.query('SELECT type, worker FROM task_queue.task')).toEqual([{ type: 'write', worker: null }]);
  });
});
