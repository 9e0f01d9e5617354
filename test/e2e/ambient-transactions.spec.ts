import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { bundleEntry } from '../support/index.ts';
import { describePostgres } from '../support/queue-app.ts';

// The apps run in child processes, because typeorm-transactional patches TypeORM permanently, and nestjs-cls loads Nest
// with require(), which jest cannot do.
describePostgres('ambient transactions', (store) => {
  async function runAppAndGetErrors(name: string, ...args: string[]) {
    const app = await bundleEntry(new URL(`./fixtures/${name}-app.ts`, import.meta.url));
    const { stdout } = await promisify(execFile)(process.execPath, [app, store.url, ...args], { timeout: 50_000 });
    return JSON.parse(stdout);
  }

  it.each(['CLS_HOOKED', 'ASYNC_LOCAL_STORAGE'])(
    'of typeorm-transactional on %s are joined and nested',
    async (driver) => {
      expect(await runAppAndGetErrors('typeorm-transactional', driver)).toEqual([null, 'declined', 'declined']);
      expect((await store.readLedger()).sort()).toEqual([
        'concurrent',
        'failure: outside',
        'last',
        'success: enqueue',
        'success: outside',
        'success: write',
      ]);
    },
  );

  it('of @nestjs-cls/transactional are joined and nested, and the tenant is propagated', async () => {
    expect(await runAppAndGetErrors('cls-transactional')).toEqual([null, 'declined']);
    expect(await store.readLedger()).toEqual(['plain for a', 'nested for a']);
    expect(await store.query('SELECT type FROM task_queue.task')).toEqual([{ type: 'after success' }]);
  });
});
