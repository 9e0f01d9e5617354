import { expect, it, jest } from '@jest/globals';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { getOutcomes } from '../support/faults.ts';
import { describePostgres, type QueueApp } from '../support/queue-app.ts';

const LIST_PREPARED = "SELECT name FROM pg_prepared_statements WHERE name LIKE 'task_queue.%'";

describePostgres("the queue's prepared statements", (store) => {
  const write = (entry: string, task) => store.write(task, entry);
  const bootOnOneConnection = () =>
    store.boot({
      handlers: { write, step: [{ ordered: true }, write] },
      options: { worker: false, maxConnections: 1 },
      typeorm: { poolSize: 2 },
    });

  /** Runs `sql` on every connection of the app's pool. */
  async function queryEachConnection({ nest }: QueueApp, sql: string): Promise<unknown[]> {
    const runners = [0, 1].map(() => nest.get(DataSource).createQueryRunner());
    const results = await Promise.all(runners.map((runner) => runner.query(sql)));
    await Promise.all(runners.map((runner) => runner.release()));
    return results.flat();
  }

  it('do not accumulate on any connection, though each runDue() is a new worker', async () => {
    const parse = jest.spyOn((pg as any).Connection.prototype, 'parse');
    try {
      const app = await bootOnOneConnection();
      const getNamesAfterRuns = async (runs: number) => {
        for (let run = 0; run < runs; run++) {
          await app.tasks.enqueueMany(['write', 'step'].map((type) => ({ type, payload: type })));
          await app.execution.runDue();
        }
        return new Set(parse.mock.calls.map(([{ name }]: any) => name));
      };
      const initialNames = await getNamesAfterRuns(3);

      expect([...initialNames].join()).toMatch(/task_queue\.claim/);
      expect(await getNamesAfterRuns(20)).toEqual(initialNames);
      expect((await queryEachConnection(app, LIST_PREPARED)).length).toBeLessThanOrEqual(2 * initialNames.size);
      expect(await store.readLedger()).toHaveLength(46);
    } finally {
      parse.mockRestore();
    }
  });

  it.each(['DISCARD ALL', 'DEALLOCATE ALL'])('survive %s between tasks and between transactions', async (reset) => {
    const app = await bootOnOneConnection();
    for (const entry of ['1', '2', '3']) {
      const { id } = await app.transaction((transaction) => app.tasks.enqueue('write', entry, transaction));
      await app.execution.runDue();
      expect(await app.tasks.get(id)).toMatchObject({ status: 'COMPLETED' });
      expect(await getOutcomes(app, id)).not.toContain('interrupted');
      expect(await queryEachConnection(app, LIST_PREPARED)).not.toEqual([]);
      await queryEachConnection(app, reset);
    }

    expect(await store.readLedger()).toEqual(['1', '2', '3']);
  });

  // The server allows no DISCARD ALL in a transaction.
  it('survive DEALLOCATE ALL between two enqueues of one transaction', async () => {
    const app = await bootOnOneConnection();
    await app.transaction(async (transaction) => {
      await app.tasks.enqueue('write', 'before', transaction);
      expect(await transaction.manager!.query(LIST_PREPARED)).not.toEqual([]);
      await transaction.manager!.query('DEALLOCATE ALL');
      await app.tasks.enqueue('write', 'after', transaction);
    });
    await app.execution.runDue();

    expect(await store.readLedger()).toEqual(['before', 'after']);
  });
});
